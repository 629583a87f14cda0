#include "device/driver.hpp"

#include "core/fail.hpp"

namespace ckptdb::engine {

void Driver::check(const char* call, int result) const {
  if (result == 0) {
    return;
  }
  const char* name = nullptr;
  get_error_name.unchecked(result, &name);
  // Never EIO, which would be taken for damage to the store.
  throw Error(result == kOutOfMemory ? ENOMEM : ENODEV, {},
              fmt::format("{} failed with {} ({})", call,
                          name != nullptr ? name : "an unknown CUDA error", result));
}

}  // namespace ckptdb::engine
