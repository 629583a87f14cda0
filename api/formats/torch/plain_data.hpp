#pragma once

// What an export writes in place of a value that torch.load rejects with weights_only=True.

#include <optional>
#include <string>

#include "common/converter.hpp"

namespace ckptdb::formats::torch {

/// The name of the tagged value's class, as its user knows it.
[[nodiscard]] std::string type_name_of(const Tagged& tagged);

/// The number, text or bytes that stands for it, if it is a single value.
[[nodiscard]] std::optional<Value> scalar_for(const Tagged& tagged);

/// Whether it can be a key, or a member of a set, and is loaded as it is.
[[nodiscard]] bool is_plain_key(const Value& key);

/// Such a key that stands for any other.
[[nodiscard]] Value plain_key_for(const Value& key);

}  // namespace ckptdb::formats::torch
