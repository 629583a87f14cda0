#pragma once

// What the fuzz targets of the converters share.

#include "ckptdb/internal/check_state.hpp"
#include "codec/bytes.hpp"
#include "common/blob.hpp"
#include "common/nodes.hpp"
#include "converters.hpp"
#include "support/helpers.hpp"
#include "targets.hpp"

namespace ckptdb::test {

inline fs::path fixture(std::string_view name) { return fs::path(CKPTDB_FIXTURES) / name; }

inline fs::path input_file(const fs::path& name, engine::ByteView content) {
  fs::path path = fuzz_folder() / name;
  fs::create_directories(path.parent_path());
  overwrite_file(path, content);
  return path;
}

/// Much of a converter's work is done only when its tensors are read.
inline void read_tensors(const Value& node) {
  const auto* tensor = node.get_if<Tensor>();
  if (tensor != nullptr && byte_size(tensor->dtype, tensor->shape) <= 1U << 16U) {
    Bytes bytes(byte_size(tensor->dtype, tensor->shape));
    if (!bytes.empty()) {
      std::get<ByteSource>(tensor->data)(0, bytes);
    }
  }
  for (const formats::Child& child : formats::children_in(node)) {
    read_tensors(*child.value);
  }
}

inline void read_as(const formats::Converter& converter, const fs::path& source) {
  (void)converter.recognises_source(source);
  const formats::Checkpoint checkpoint = converter.read(source, {});
  check_state(checkpoint.state);
  read_tensors(checkpoint.state);
  if (checkpoint.with_model) {
    (void)checkpoint.with_model(Dict{{"w", formats::Blob::of_text("ab").as_attachment()}});
  }
}

template <const formats::Converter& kConverter>
void fuzz_file(engine::ByteView input) {
  read_as(kConverter, input_file("foreign", input));
}

}  // namespace ckptdb::test
