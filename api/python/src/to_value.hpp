#pragma once

// Turns a Python state into the engine's tree, which points to the caller's tensors and copies
// none. The caller holds the GIL.

#include "records.hpp"

namespace ckptdb::python {

enum class Purpose : std::uint8_t { Save, Fill };

/// A Python state as a tree. Exact built-in types are read here. For any other object,
/// `adapt(object, name)` returns a Tensor, or a tuple of a tag, its content and its detail. A
/// container that is reached again becomes a link.
[[nodiscard]] Value to_value(nb::handle state, nb::handle adapt, Purpose purpose = Purpose::Save);

}  // namespace ckptdb::python
