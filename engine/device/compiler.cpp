#include "device/compiler.hpp"

#include <array>
#include <memory>

#include "core/fail.hpp"
#include "io/shared_library.hpp"
#include "kernel_source.hpp"

namespace ckptdb::engine {
namespace {

class Program {
 public:
  explicit Program(const std::string& library) : nvrtc_(library) {
    using Names = const char* const*;
    call<void**, const char*, const char*, int, Names, Names>(
        "nvrtcCreateProgram", &handle_, kKernelSource, "kernel.cu", 0, nullptr, nullptr);
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { destroy_(&handle_); }

  Bytes compile(int capability) {
    const std::string architecture = fmt::format("--gpu-architecture=sm_{}", capability);
    const std::array options{architecture.c_str(), "--std=c++17",
                             "--device-as-default-execution-space"};
    if (nvrtc_.function<int(void*, int, const char* const*)>("nvrtcCompileProgram")(
            handle_, options.size(), options.data()) != 0) {
      const Bytes log = output("nvrtcGetProgramLogSize", "nvrtcGetProgramLog");
      fail(ErrorCode::Unsupported, "the kernel does not compile for sm_{}: {}", capability,
           reinterpret_cast<const char*>(log.data()));
    }
    return output("nvrtcGetCUBINSize", "nvrtcGetCUBIN");
  }

 private:
  template <typename... Arguments>
  void call(const char* name, std::type_identity_t<Arguments>... arguments) const {
    if (const int result = nvrtc_.function<int(Arguments...)>(name)(arguments...); result != 0) {
      fail(ErrorCode::Unsupported, "{} failed with error {}", name, result);
    }
  }

  [[nodiscard]] Bytes output(const char* get_size, const char* get) const {
    std::size_t size = 0;
    call<void*, std::size_t*>(get_size, handle_, &size);
    Bytes bytes(size);
    call<void*, std::byte*>(get, handle_, bytes.data());
    return bytes;
  }

  SharedLibrary nvrtc_;
  int (*destroy_)(void**) = nvrtc_.function<int(void**)>("nvrtcDestroyProgram");
  void* handle_ = nullptr;
};

}  // namespace

Bytes compile_kernel(const std::string& library, int capability) {
  return Program(library).compile(capability);
}

}  // namespace ckptdb::engine
