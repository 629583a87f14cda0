#pragma once

// Random names and ids. Both functions ask the kernel each time, so forked processes never repeat
// one another.

#include <cstdint>

#include "ckptdb/snapshot_info.hpp"

namespace ckptdb::engine {

[[nodiscard]] std::uint64_t random_number();

/// A version 4 UUID.
[[nodiscard]] Uuid random_uuid();

}  // namespace ckptdb::engine
