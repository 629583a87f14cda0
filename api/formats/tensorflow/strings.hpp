#pragma once

#include <optional>
#include <string>

#include "common/blob.hpp"
#include "tensorflow/entry.hpp"

// A tensor of strings is bytes, in a tuple for each dimension. One of variants, such as the state
// of an iterator, is the same under the key ".VARIANT" of a dict.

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
