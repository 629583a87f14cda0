#pragma once

// The calls that the engine makes of a GPU, which are a few of CUDA's driver API. The driver is
// loaded at run time, so building needs no CUDA, and tests load a simulated one in its place.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "io/shared_library.hpp"

namespace ckptdb::engine {

/// A call that fails throws Storage: with ENOMEM for memory, and otherwise with ENODEV. Safe for
/// many threads.
class Driver {
  SharedLibrary library_;

 public:
  using Handle = void*;
  using Address = std::uint64_t;

  /// Calls the driver's function that destroys a handle.
  struct Destroy {
    int (*function)(Handle) = nullptr;
    void operator()(Handle handle) const { function(handle); }
  };
  using Owned = std::unique_ptr<void, Destroy>;

  template <typename... Arguments>
  struct Call {
    Call(const Driver& of, const char* symbol)
        : driver(of), name(symbol), unchecked(of.library_.function<int(Arguments...)>(symbol)) {}

    void operator()(Arguments... arguments) const { driver.check(name, unchecked(arguments...)); }

    const Driver& driver;
    const char* name;
    int (*unchecked)(Arguments...);
  };

  static constexpr int kCapabilityMajor = 75;
  static constexpr int kCapabilityMinor = 76;
  static constexpr unsigned kStreamNonBlocking = 1;
  static constexpr unsigned kEventBlockingSync = 1;
  static constexpr unsigned kEventDisableTiming = 2;
  static constexpr unsigned kPinnedPortable = 1;
  static constexpr unsigned kPinnedMapped = 2;
  static constexpr int kCaptureRelaxed = 2;
  static constexpr int kOutOfMemory = 2;

  /// Throws Unsupported if the library cannot be loaded, or lacks a call.
  explicit Driver(const std::string& library) : library_(library) { init(0); }
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  Call<unsigned> init{*this, "cuInit"};
  Call<int, const char**> get_error_name{*this, "cuGetErrorName"};

  Call<int*, int> get_device{*this, "cuDeviceGet"};
  Call<int*, int, int> get_attribute{*this, "cuDeviceGetAttribute"};
  Call<Handle*, int> retain_context{*this, "cuDevicePrimaryCtxRetain"};
  Call<int> release_context{*this, "cuDevicePrimaryCtxRelease_v2"};
  Call<Handle> push_context{*this, "cuCtxPushCurrent_v2"};
  Call<Handle*> pop_context{*this, "cuCtxPopCurrent_v2"};
  Call<int*> exchange_capture_mode{*this, "cuThreadExchangeStreamCaptureMode"};

  Call<Handle*, unsigned, int> create_stream{*this, "cuStreamCreateWithPriority"};
  Call<Handle> wait_for_stream{*this, "cuStreamSynchronize"};
  Call<Handle> destroy_stream{*this, "cuStreamDestroy_v2"};
  Call<Handle*, unsigned> create_event{*this, "cuEventCreate"};
  Call<Handle, Handle> record_event{*this, "cuEventRecord"};
  Call<Handle> wait_for_event{*this, "cuEventSynchronize"};
  Call<Handle> destroy_event{*this, "cuEventDestroy_v2"};

  Call<void**, std::size_t, unsigned> allocate_pinned{*this, "cuMemHostAlloc"};
  Call<void*> free_pinned{*this, "cuMemFreeHost"};
  Call<Address*, std::size_t> allocate{*this, "cuMemAlloc_v2"};
  Call<Address> free{*this, "cuMemFree_v2"};
  Call<Address, Address, std::size_t, Handle> copy{*this, "cuMemcpyAsync"};

  Call<Handle*, const void*> load_module{*this, "cuModuleLoadData"};
  Call<Handle> unload_module{*this, "cuModuleUnload"};
  Call<Handle*, Handle, const char*> get_function{*this, "cuModuleGetFunction"};
  Call<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**,
       void**>
      launch{*this, "cuLaunchKernel"};

  /// Calls `create`, whose first argument gets a handle, and owns that handle.
  template <typename Create, typename... Arguments>
  [[nodiscard]] static Owned own(const Create& create, const Call<Handle>& destroy,
                                 Arguments... arguments) {
    Handle handle = nullptr;
    create(&handle, arguments...);
    return {handle, {destroy.unchecked}};
  }

 private:
  void check(const char* call, int result) const;
};

}  // namespace ckptdb::engine
