#pragma once

// ckptdb has no dtype for TensorFlow's strings, so a tensor of them becomes bytes, in a tuple for
// each dimension. A tensor of variants, such as an iterator's state, becomes the same under the key
// ".VARIANT" of a dict.

#include <optional>
#include <string>

#include "common/blob.hpp"
#include "tensorflow/entry.hpp"

namespace ckptdb::formats::tensorflow {

/// Throws Corruption.
[[nodiscard]] Value decode_strings(const Entry& entry, const Blob& data);

struct EncodedStrings {
  Entry entry;  ///< But for its offset.
  std::string data;
};

/// Nothing unless `node` has that form.
[[nodiscard]] std::optional<EncodedStrings> encode_strings(const Value& node);

}  // namespace ckptdb::formats::tensorflow
