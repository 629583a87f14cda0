#pragma once

// Reads and writes the counts, strings and tensors that all of TorchSharp's files are made of.
// Reading a tensor passes over its data, which stays in the file until it is saved.

#include <string>

#include "common/blob.hpp"
#include "common/output_plan.hpp"

namespace ckptdb::formats::torchsharp {

[[nodiscard]] std::string read_string(Cursor& in);
[[nodiscard]] Tensor read_tensor(Cursor& in);
[[nodiscard]] Dict read_state_dict(Cursor& in);

void write_count(OutputFile& out, std::uint64_t count);
void write_string(OutputFile& out, std::string_view text);
/// All of a tensor but its data. Throws Unsupported for a dtype that TorchSharp lacks.
void write_tensor_header(OutputFile& out, const TensorInfo& tensor);
void write_tensor(OutputFile& out, const TensorInfo& tensor);

}  // namespace ckptdb::formats::torchsharp
