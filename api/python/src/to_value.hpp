#pragma once

#include "records.hpp"

namespace ckptdb::python {

/// A Python state as a tree. Exact built-in types are read here. For any other object,
/// `adapt(object, name)` returns a Tensor, or a tuple of a tag, its content and its detail. With
/// None for the tag, the content takes the object's place. A container that is reached again
/// becomes a link.
[[nodiscard]] Value to_value(nb::handle state, nb::handle adapt);

}  // namespace ckptdb::python
