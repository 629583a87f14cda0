#include "common/scalars.hpp"

#include "common/cast.hpp"

namespace ckptdb::formats {

Value number_in(DType dtype, const Bytes& item) {
  const std::string_view name = dtype_name(dtype);
  if (item.size() != item_size(dtype)) {
    return item;
  }
  if (dtype == DType::Bool) {
    return item[0] != std::byte{0};
  }
  if (can_be_cast(dtype)) {
    double number = 0;
    cast_items(name, dtype, item, DType::Float64, std::as_writable_bytes(std::span(&number, 1)));
    return number;
  }
  if (dtype == DType::Complex64 || dtype == DType::Complex128) {
    Bytes parts(item_size(DType::Complex128));
    cast_items(name, dtype == DType::Complex64 ? DType::Float32 : DType::Float64, item,
               DType::Float64, parts);
    return Tagged{"python.complex", std::move(parts)};
  }
  if (dtype < DType::Int8 || dtype > DType::UInt64) {
    return item;
  }
  BigInt integer{item};
  if (name.starts_with('u')) {
    integer.bytes.push_back(std::byte{0});
  }
  return integer;
}

}  // namespace ckptdb::formats
