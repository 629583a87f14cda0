#pragma once

#include <cerrno>

namespace ckptdb::engine {

/// Makes a system call again for as long as a signal interrupts it.
template <typename Call>
auto uninterrupted(const Call& call) {
  auto result = call();
  while (result == -1 && errno == EINTR) {
    result = call();
  }
  return result;
}

}  // namespace ckptdb::engine
