#pragma once

// Turns a snapshot's state tree into Python objects. Nothing in a tree is imported or run here.
// Every function needs the GIL.

#include "records.hpp"

namespace ckptdb::python {

/// The TensorInfo of each tensor in a tree from Snapshot::tree(), once.
[[nodiscard]] nb::list tensors_in(const Value& tree);

/// The tensors of tensors_in(), as two lists. The first pairs a TensorInfo with the names of untied
/// tensors that differ from it only in name. The second has each tied tensor's TensorInfo.
[[nodiscard]] nb::tuple forms_in(const Value& tree);

/// If `tree` is a dict under any tags, its keys: strings as they are, and other keys by name.
[[nodiscard]] nb::list keys_in(const Value& tree);

/// The names of the children of `tree`, if its own name is `parent`.
[[nodiscard]] nb::list children_in(const Value& tree, nb::handle parent);

/// `tree` as Python objects. `tensors` has an object for each tensor's name, and
/// `decode(tag, content, detail)` makes the tagged values.
[[nodiscard]] nb::object from_value(const Value& tree, const nb::dict& tensors, nb::handle decode);

}  // namespace ckptdb::python
