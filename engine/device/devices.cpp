#include <bit>
#include <map>
#include <mutex>
#include <utility>

#include "ckptdb/internal/device.hpp"
#include "device/compiler.hpp"
#include "device/device.hpp"
#include "device/self_test.hpp"

namespace ckptdb {
namespace {

/// Pinned memory lasts only as long as the context that allocated it.
std::shared_ptr<engine::PinnedRing> make_ring(
    const std::shared_ptr<const engine::DeviceContext>& context, std::uint64_t budget) {
  struct RingInContext {
    std::shared_ptr<const engine::DeviceContext> context;
    engine::PinnedRing ring;
  };
  const engine::DeviceContext::Current current(*context);
  const std::shared_ptr<RingInContext> both(
      new RingInContext{context, {context->driver(), budget}});
  return {both, &both->ring};
}

}  // namespace

struct Devices::State {
  DeviceOptions options;
  std::shared_ptr<const engine::Driver> driver = std::make_shared<engine::Driver>(options.driver);
  std::mutex mutex{};
  std::shared_ptr<engine::PinnedRing> ring{};
  std::map<int, Bytes> kernels{};  ///< By compute capability.
  std::map<int, std::shared_ptr<const engine::Device>> opened{};
};

Devices::Devices(DeviceOptions options) : state_(new State{std::move(options)}) {}
Devices::~Devices() = default;

std::shared_ptr<const engine::Device> Devices::open(int ordinal) {
  const std::scoped_lock lock(state_->mutex);
  if (const auto found = state_->opened.find(ordinal); found != state_->opened.end()) {
    return found->second;
  }
  const auto context = std::make_shared<const engine::DeviceContext>(state_->driver, ordinal);
  Bytes& kernel = state_->kernels[context->capability()];
  if (kernel.empty()) {
    kernel = engine::compile_kernel(state_->options.compiler, context->capability());
  }
  const auto ring = state_->ring ? state_->ring : make_ring(context, state_->options.pinned_budget);
  const auto device = std::make_shared<const engine::Device>(context, ring, kernel);
  engine::test_kernel(device);
  state_->ring = ring;
  return state_->opened[ordinal] = device;
}

DeviceAccess::DeviceAccess(std::shared_ptr<const engine::Device> device, TryRetain try_retain)
    : device_(std::move(device)),
      callers_work_(std::make_unique<engine::DeviceEvent>(device_->context())),
      try_retain_(std::move(try_retain)) {}

DeviceAccess::~DeviceAccess() = default;

void DeviceAccess::order_after(std::uintptr_t stream) {
  callers_work_->record(std::bit_cast<engine::Driver::Handle>(stream));
}

void DeviceAccess::wait_for_caller() const { callers_work_->wait(); }

}  // namespace ckptdb
