#pragma once

// A key of a Python dict may be any object, and a key in a state tree is a scalar. Any other small
// key is stored under a tag, as a text that names it, with the key itself as the detail.

#include "pickle/reader.hpp"

namespace ckptdb::formats::pickle {

/// Whether the object is small, and has no tensor and no cycle.
[[nodiscard]] bool can_be_key(const Object& object);

/// `key` was made from an object that can be one.
[[nodiscard]] Value as_key(const Value& key);

}  // namespace ckptdb::formats::pickle
