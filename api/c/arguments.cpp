#include "arguments.hpp"

#include "ckptdb/internal/quote.hpp"

namespace ckptdb::c {

Slice slice_of(const ckptdb_range* ranges, std::size_t count) {
  Slice slice;
  for (const ckptdb_range& range : span_of(ranges, count, "slice")) {
    slice.push_back({range.start, range.stop, range.step});
  }
  return slice;
}

DType dtype_of(const ckptdb_tensor_type* type) {
  const auto dtype = find_dtype(required(required(type, "type")->dtype, "dtype"));
  if (!dtype) {
    throw Error(ErrorCode::Unsupported, "there is no dtype " + quote(type->dtype));
  }
  return *dtype;
}

Shape shape_of(const ckptdb_tensor_type* type) {
  const auto lengths =
      span_of(required(type, "type")->shape, required(type, "type")->rank, "shape");
  return {lengths.begin(), lengths.end()};
}

ckptdb_tensor_type type_of(const TensorInfo& info) {
  // The name of a dtype is a literal, and so ends in NUL.
  return {dtype_name(info.dtype).data(), info.shape.size(), info.shape.data()};
}

ckptdb_mapping* handle_of(const Mapping& mapping) {
  return new ckptdb_mapping{mapping, type_of(mapping.info())};
}

}  // namespace ckptdb::c
