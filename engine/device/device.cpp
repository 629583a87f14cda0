#include "device/device.hpp"

#include <array>
#include <utility>

#include "device/compiler.hpp"

namespace ckptdb::engine {

DeviceContext::DeviceContext(std::shared_ptr<const Driver> driver, int ordinal)
    : driver_(std::move(driver)) {
  driver_->get_device(&device_, ordinal);
  driver_->retain_context(&handle_, device_);
}

DeviceContext::~DeviceContext() { driver_->release_context.unchecked(device_); }

int DeviceContext::capability() const {
  int major = 0;
  int minor = 0;
  driver_->get_attribute(&major, Driver::kCapabilityMajor, device_);
  driver_->get_attribute(&minor, Driver::kCapabilityMinor, device_);
  return 10 * major + minor;
}

DeviceContext::Current::Current(const DeviceContext& context) : driver_(context.driver()) {
  driver_.push_context(context.handle_);
  // Otherwise a wait on this thread would spoil a CUDA graph that another thread is capturing.
  driver_.exchange_capture_mode.unchecked(&capture_mode_);
}

DeviceContext::Current::~Current() {
  driver_.exchange_capture_mode.unchecked(&capture_mode_);
  Driver::Handle popped = nullptr;
  driver_.pop_context.unchecked(&popped);
}

DeviceEvent::DeviceEvent(const DeviceContext& context) : context_(context) {
  const DeviceContext::Current current(context_);
  const Driver& driver = context_.driver();
  handle_ = Driver::own(driver.create_event, driver.destroy_event,
                        Driver::kEventBlockingSync | Driver::kEventDisableTiming);
}

void DeviceEvent::record(Driver::Handle stream) {
  const DeviceContext::Current current(context_);
  context_.driver().record_event(handle_.get(), stream);
}

void DeviceEvent::wait() const {
  const DeviceContext::Current current(context_);
  context_.driver().wait_for_event(handle_.get());
}

Device::Device(std::shared_ptr<const DeviceContext> context, std::shared_ptr<PinnedRing> ring,
               ByteView kernel)
    : context_(std::move(context)), ring_(std::move(ring)) {
  // The driver takes this for its highest priority, so a save need not queue behind training.
  constexpr int kUrgent = -100;
  const DeviceContext::Current current(*context_);
  const Driver& driver = context_->driver();
  module_ = Driver::own(driver.load_module, driver.unload_module, kernel.data());
  driver.get_function(&function_, module_.get(), kKernelName);
  stream_ =
      Driver::own(driver.create_stream, driver.destroy_stream, Driver::kStreamNonBlocking, kUrgent);
}

void Device::run(std::span<const DeviceCopy> copies, std::span<const kernel::Task> tasks) const {
  const DeviceContext::Current current(*context_);
  DeviceEvent done(*context_);
  try {
    enqueue(copies, tasks);
    done.record(stream_.get());
    done.wait();
  } catch (...) {
    // What was enqueued before the failure would land in a buffer that has been lent again.
    context_->driver().wait_for_stream.unchecked(stream_.get());
    throw;
  }
}

void Device::enqueue(std::span<const DeviceCopy> copies,
                     std::span<const kernel::Task> tasks) const {
  const Driver& driver = context_->driver();
  for (const auto& [to, from, size] : copies) {
    driver.copy(to, from, size, stream_.get());
  }
  if (!tasks.empty()) {
    auto first_task = reinterpret_cast<Driver::Address>(tasks.data());
    std::array<void*, 1> arguments{&first_task};
    driver.launch(function_, static_cast<unsigned>(tasks.size()), 1, 1, kernel::kThreads, 1, 1, 0,
                  stream_.get(), arguments.data(), nullptr);
  }
}

}  // namespace ckptdb::engine
