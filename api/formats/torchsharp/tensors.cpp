#include "torchsharp/tensors.hpp"

#include <array>
#include <set>

#include "common/type_codes.hpp"

namespace ckptdb::formats::torchsharp {
namespace {

constexpr auto kScalarTypes = std::to_array<TypeCode>({{0, DType::UInt8},
                                                       {1, DType::Int8},
                                                       {2, DType::Int16},
                                                       {3, DType::Int32},
                                                       {4, DType::Int64},
                                                       {5, DType::Float16},
                                                       {6, DType::Float32},
                                                       {7, DType::Float64},
                                                       {9, DType::Complex64},
                                                       {10, DType::Complex128},
                                                       {11, DType::Bool},
                                                       {15, DType::BFloat16}});
constexpr TypeCodes kTypes{"TorchSharp", kScalarTypes};

std::uint64_t read_count(Cursor& in, std::uint64_t most, std::string_view what) {
  const std::uint64_t count = in.varint();
  if (count > most) {
    malformed("it claims {} {} before byte {}", count, what, in.position());
  }
  return count;
}

}  // namespace

std::string read_string(Cursor& in) {
  return in.text(read_count(in, limits::kNameBytes, "bytes in a name"));
}

Tensor read_tensor(Cursor& in) {
  const DType dtype = kTypes.dtype_of(static_cast<std::int64_t>(in.varint()));
  Shape shape(read_count(in, limits::kRank, "dimensions"));
  for (std::uint64_t& length : shape) {
    length = in.varint();
  }
  Tensor tensor = in.tensor(dtype, std::move(shape));
  tensor.kind = "torch.Tensor";
  return tensor;
}

Dict read_state_dict(Cursor& in) {
  Dict tensors;
  std::set<std::string> names;
  for (std::uint64_t left = read_count(in, limits::kTensors, "tensors"); left > 0; --left) {
    const std::string name = read_string(in);
    if (!names.insert(name).second) {
      malformed("it lists {} twice", quote(name));
    }
    tensors.emplace_back(name, read_tensor(in));
  }
  return tensors;
}

void write_count(OutputFile& out, std::uint64_t count) {
  std::string bytes;
  append_varint(bytes, count);
  out.add(bytes);
}

void write_string(OutputFile& out, std::string_view text) {
  write_count(out, text.size());
  out.add(text);
}

void write_tensor_header(OutputFile& out, const TensorInfo& tensor) {
  write_count(out, static_cast<std::uint64_t>(kTypes.code_of(tensor)));
  write_count(out, tensor.shape.size());
  for (const std::uint64_t length : tensor.shape) {
    write_count(out, length);
  }
}

void write_tensor(OutputFile& out, const TensorInfo& tensor) {
  write_tensor_header(out, tensor);
  out.add(tensor);
}

}  // namespace ckptdb::formats::torchsharp
