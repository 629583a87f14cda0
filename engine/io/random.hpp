#pragma once

#include <cstdint>

#include "ckptdb/snapshot_info.hpp"

// Both ask the kernel each time, so forked processes never repeat one another.
namespace ckptdb::engine {

[[nodiscard]] std::uint64_t random_number();

/// A version 4 UUID.
[[nodiscard]] Uuid random_uuid();

}  // namespace ckptdb::engine
