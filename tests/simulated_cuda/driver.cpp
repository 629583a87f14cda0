// The calls of CUDA's driver that the engine makes, as controls.hpp describes them. For tests that
// have no NVRTC, it also has that library's calls, which compile nothing.

#include <elf.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "cpu_kernel.hpp"

namespace ckptdb::test {
namespace {

namespace kernel = engine::kernel;

constexpr int kDevices = 2;
constexpr int kOutOfMemory = 2;
constexpr int kInvalidDevice = 101;
constexpr int kNotFound = 500;

struct Stream {
  int device = 0;
  bool is_reordered = false;
  std::deque<std::vector<std::function<void()>>> stretches{1};  ///< The work between events.
  std::uint64_t finished = 0;
};

struct Event {
  int device;
  std::shared_ptr<Stream> stream{};
  std::uint64_t stretches = 0;
};

struct Simulation {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::string, std::int64_t, std::less<>> numbers{{"capability", 90},
                                                           {"pinned_limit", INT64_MAX}};
  std::map<std::pair<int, std::uintptr_t>, std::shared_ptr<Stream>> streams;
  std::map<std::uint64_t, std::vector<std::byte>> allocations;  ///< By address, pinned or not.
  std::string failing_call;
  std::int64_t successes_left = -1;
  int failure = 0;
  std::minstd_rand random;
  kernel::Shared shared{};
};

/// Never destroyed, since the engine may call the driver at exit.
Simulation& gpu = *new Simulation;
thread_local std::vector<int> contexts;

int current_device() {
  require(!contexts.empty(), "a context must be current");
  return contexts.back();
}

/// Runs `work` under the mutex, unless this call is to fail.
template <typename Work>
int call(std::string_view name, const Work& work) {
  std::unique_lock lock(gpu.mutex);
  if ((gpu.failing_call.empty() || gpu.failing_call == name) && gpu.successes_left-- == 0) {
    return gpu.failure;
  }
  if constexpr (std::is_invocable_v<Work>) {
    return work();
  } else {
    return work(lock);
  }
}

const std::shared_ptr<Stream>& stream_at(int device, const void* handle) {
  auto& stream = gpu.streams[{device, reinterpret_cast<std::uintptr_t>(handle)}];
  return stream ? stream : stream = std::make_shared<Stream>(Stream{device});
}

void enqueue(Stream& stream, std::function<void()> work) {
  stream.stretches.back().push_back(std::move(work));
  ++gpu.numbers["pending"];
}

/// Returns how many stretches the stream has had.
std::uint64_t end_stretch(Stream& stream) {
  stream.stretches.emplace_back();
  return stream.finished + stream.stretches.size() - 1;
}

void run_until(Stream& stream, std::uint64_t stretches) {
  for (; stream.finished < stretches; ++stream.finished, stream.stretches.pop_front()) {
    auto& works = stream.stretches.front();
    if (stream.is_reordered) {
      std::ranges::shuffle(works, gpu.random);
    }
    for (const auto& work : works) {
      work();
      --gpu.numbers["pending"];
    }
  }
}

void require_pinned(std::uint64_t address, std::uint64_t size) {
  auto found = gpu.allocations.upper_bound(address);
  require(device_at(address) < 0 && found != gpu.allocations.begin() &&
              address + size <= (--found)->first + found->second.size() - 64,
          "the host's side must be pinned");
}

void count_crossing(bool is_to_host, std::uint64_t buffer, std::uint64_t size) {
  require_pinned(buffer, size);
  gpu.numbers[is_to_host ? "from_device" : "to_device"] += static_cast<std::int64_t>(size);
}

void spoil_if_asked(std::uint64_t buffer) {
  if (std::int64_t& left = gpu.numbers["spoiled_copies"]; left > 0) {
    --left;
    *host_pointer(buffer) ^= std::byte{1};
  }
}

void run_task(int device, std::uint64_t tasks, unsigned block) {
  using kernel::Operation;
  require_pinned(tasks, (block + 1) * sizeof(kernel::Task));
  const kernel::Task task = reinterpret_cast<const kernel::Task*>(host_pointer(tasks))[block];
  require(device_at(task.tensor.address) == device, "a tensor must be on the stream's device");
  const bool is_hash = task.operation == Operation::Hash;
  count_crossing(is_hash || task.operation == Operation::Gather, task.buffer,
                 is_hash                            ? sizeof(kernel::PageDigest)
                 : task.operation == Operation::Add ? task.size * (task.word_size + 4U)
                                                    : task.size);
  kernel::run_block(tasks, block, gpu.shared);
  if (is_hash && task.size == gpu.numbers["wrong_hash_size"]) {
    *host_pointer(task.buffer) ^= std::byte{1};
  } else if (task.operation == Operation::Gather) {
    spoil_if_asked(task.buffer);
  }
}

int allocate(const char* count, int device, std::size_t size, std::uint64_t* address) {
  std::vector<std::byte> bytes(size + 64, std::byte{0xa5});
  *address = (device_address(device, bytes.data()) + 63) / 64 * 64;
  gpu.allocations[*address] = std::move(bytes);
  gpu.numbers[count] += static_cast<std::int64_t>(size);
  return 0;
}

int release(const char* count, std::uint64_t address) {
  const std::scoped_lock lock(gpu.mutex);
  gpu.numbers[count] -= static_cast<std::int64_t>(gpu.allocations.at(address).size() - 64);
  gpu.allocations.erase(address);
  return 0;
}

}  // namespace
}  // namespace ckptdb::test

using namespace ckptdb::test;

#pragma GCC visibility push(default)
extern "C" {

void simulated_set(const char* name, std::int64_t value) {
  const std::scoped_lock lock(gpu.mutex);
  gpu.numbers[name] = value;
  gpu.changed.notify_all();
}

std::int64_t simulated_get(const char* name) {
  const std::scoped_lock lock(gpu.mutex);
  return gpu.numbers[name];
}

void simulated_fail(const char* call, std::int64_t successes, int result) {
  const std::scoped_lock lock(gpu.mutex);
  gpu.failing_call = call;
  gpu.successes_left = successes;
  gpu.failure = result;
}

void simulated_write(std::uintptr_t stream, std::uint64_t address, const void* bytes,
                     std::size_t size) {
  const std::scoped_lock lock(gpu.mutex);
  enqueue(*stream_at(device_at(address), std::bit_cast<void*>(stream)),
          [address, copy = std::string(static_cast<const char*>(bytes), size)] {
            std::memcpy(host_pointer(address), copy.data(), copy.size());
          });
}

void simulated_finish() {
  const std::scoped_lock lock(gpu.mutex);
  for (const auto& [handle, stream] : gpu.streams) {
    run_until(*stream, end_stretch(*stream));
  }
}

int cuInit(unsigned /*flags*/) {
  return call(__func__, [] { return 0; });
}

int cuGetErrorName(int error, const char** name) {
  *name = error == kOutOfMemory ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_SIMULATED";
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return call(__func__, [&] { return ordinal < kDevices ? 0 : kInvalidDevice; });
}

int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  return call(__func__, [&] {
    const auto capability = static_cast<int>(gpu.numbers["capability"]);
    *value = attribute == 75 ? capability / 10 : capability % 10;
    return 0;
  });
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  *context = std::bit_cast<void*>(std::intptr_t{device} + 1);
  return call(__func__, [] { return 0; });
}

int cuDevicePrimaryCtxRelease_v2(int /*device*/) { return 0; }

int cuCtxPushCurrent_v2(void* context) {
  return call(__func__, [&] {
    contexts.push_back(static_cast<int>(reinterpret_cast<std::intptr_t>(context) - 1));
    return 0;
  });
}

int cuCtxPopCurrent_v2(void** /*context*/) {
  (void)current_device();
  contexts.pop_back();
  return 0;
}

int cuThreadExchangeStreamCaptureMode(int* /*mode*/) { return 0; }

int cuStreamCreateWithPriority(void** handle, unsigned /*flags*/, int /*priority*/) {
  return call(__func__, [&] {
    const auto stream = std::make_shared<Stream>(Stream{current_device(), true});
    gpu.streams[{stream->device, reinterpret_cast<std::uintptr_t>(stream.get())}] = stream;
    *handle = stream.get();
    return 0;
  });
}

int cuStreamSynchronize(void* handle) {
  const std::scoped_lock lock(gpu.mutex);
  Stream& stream = *stream_at(current_device(), handle);
  run_until(stream, end_stretch(stream));
  return 0;
}

int cuStreamDestroy_v2(void* handle) {
  const std::scoped_lock lock(gpu.mutex);
  gpu.streams.erase(
      {static_cast<Stream*>(handle)->device, reinterpret_cast<std::uintptr_t>(handle)});
  return 0;
}

int cuEventCreate(void** handle, unsigned /*flags*/) {
  return call(__func__, [&] {
    *handle = new Event{current_device()};
    return 0;
  });
}

int cuEventRecord(void* handle, void* stream) {
  return call(__func__, [&] {
    Event& event = *static_cast<Event*>(handle);
    require(event.device == current_device(), "an event and its stream must share a context");
    event.stream = stream_at(event.device, stream);
    event.stretches = end_stretch(*event.stream);
    return 0;
  });
}

int cuEventSynchronize(void* handle) {
  return call(__func__, [&](std::unique_lock<std::mutex>& lock) {
    if (const Event event = *static_cast<Event*>(handle); event.stream) {
      ++gpu.numbers["waiting"];
      gpu.changed.wait(lock,
                       [&] { return !event.stream->is_reordered || gpu.numbers["is_held"] == 0; });
      --gpu.numbers["waiting"];
      run_until(*event.stream, event.stretches);
    }
    return 0;
  });
}

int cuEventDestroy_v2(void* handle) {
  delete static_cast<Event*>(handle);
  return 0;
}

int cuMemHostAlloc(void** memory, std::size_t size, unsigned /*flags*/) {
  return call(__func__, [&] {
    (void)current_device();
    if (static_cast<std::int64_t>(size) > gpu.numbers["pinned_limit"] - gpu.numbers["pinned"]) {
      return kOutOfMemory;
    }
    std::uint64_t address = 0;
    allocate("pinned", -1, size, &address);
    *memory = host_pointer(address);
    return 0;
  });
}

int cuMemFreeHost(void* memory) { return release("pinned", device_address(-1, memory)); }

int cuMemAlloc_v2(std::uint64_t* address, std::size_t size) {
  return call(__func__, [&] { return allocate("allocated", current_device(), size, address); });
}

int cuMemFree_v2(std::uint64_t address) { return release("allocated", address); }

int cuMemcpyAsync(std::uint64_t to, std::uint64_t from, std::size_t size, void* stream) {
  return call(__func__, [&] {
    const bool is_to_host = device_at(to) < 0;
    require(device_at(is_to_host ? from : to) == current_device(), "a copy must be on its device");
    enqueue(*stream_at(current_device(), stream), [=] {
      count_crossing(is_to_host, is_to_host ? to : from, size);
      std::memcpy(host_pointer(to), host_pointer(from), size);
      if (is_to_host) {
        spoil_if_asked(to);
      }
    });
    return 0;
  });
}

int cuModuleLoadData(void** module, const void* image) {
  require(std::memcmp(image, ELFMAG, SELFMAG) == 0, "a module must be machine code");
  *module = const_cast<void*>(image);
  return call(__func__, [] { return 0; });
}

int cuModuleUnload(void* /*module*/) { return 0; }

int cuModuleGetFunction(void** function, void* module, const char* name) {
  const std::string_view image(static_cast<const char*>(module),
                               static_cast<const Elf64_Ehdr*>(module)->e_shoff);
  *function = module;
  return call(__func__, [&] { return image.find(name) == std::string_view::npos ? kNotFound : 0; });
}

int cuLaunchKernel(void* /*function*/, unsigned blocks, unsigned /*grid_y*/, unsigned /*grid_z*/,
                   unsigned threads, unsigned /*block_y*/, unsigned /*block_z*/,
                   unsigned /*shared*/, void* stream, void** arguments, void** /*extra*/) {
  return call(__func__, [&] {
    require(threads == kernel::kThreads && blocks > 0, "a launch must fit the kernel");
    const std::uint64_t tasks = *static_cast<std::uint64_t*>(arguments[0]);
    const int device = current_device();
    for (unsigned block = 0; block < blocks; ++block) {
      enqueue(*stream_at(device, stream), [=] { run_task(device, tasks, block); });
    }
    return 0;
  });
}

// A program is an ELF header and then the source.

int nvrtcCreateProgram(void** program, const char* source, const char* /*name*/, int /*count*/,
                       const char* const* /*headers*/, const char* const* /*names*/) {
  Elf64_Ehdr header{};
  std::memcpy(header.e_ident, ELFMAG, SELFMAG);
  header.e_shoff = sizeof header + std::strlen(source);
  *program = new std::string(std::string(reinterpret_cast<char*>(&header), sizeof header) + source);
  return 0;
}

int nvrtcCompileProgram(void* /*program*/, int /*count*/, const char* const* /*options*/) {
  return 0;
}

int nvrtcGetCUBINSize(void* program, std::size_t* size) {
  *size = static_cast<std::string*>(program)->size();
  return 0;
}

int nvrtcGetCUBIN(void* program, char* image) {
  std::ranges::copy(*static_cast<std::string*>(program), image);
  return 0;
}

int nvrtcDestroyProgram(void** program) {
  delete static_cast<std::string*>(*program);
  return 0;
}
}
#pragma GCC visibility pop
