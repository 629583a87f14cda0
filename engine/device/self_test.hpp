#pragma once

// The test that a device passes before any tensor is trusted to it. A kernel that gave two
// different pages one hash would lose a change in silence, since an unchanged page never crosses.

#include <memory>

#include "device/device.hpp"

namespace ckptdb::engine {

/// Compares each of the kernel's operations with the host's, on every class of length, alignment
/// and stride. Throws Unsupported if one differs. Holds 1 MiB of the device's memory meanwhile.
void test_kernel(const std::shared_ptr<const Device>& device);

}  // namespace ckptdb::engine
