#include "write/gather.hpp"

#include "core/shape.hpp"
#include "core/strided_copy.hpp"

namespace ckptdb::engine {
namespace {

StridedCopy copy_out_of(const Tensor& tensor, const Memory& memory) {
  return {tensor.dtype, tensor.shape, strides_of(tensor, memory),
          row_major_strides(tensor.dtype, tensor.shape), memory.big_endian};
}

}  // namespace

std::optional<ByteView> plain_bytes(const Tensor& tensor) {
  const auto* memory = std::get_if<Memory>(&tensor.data);
  if (memory == nullptr || !copy_out_of(tensor, *memory).is_plain()) {
    return std::nullopt;
  }
  return ByteView(memory->data, byte_size(tensor.dtype, tensor.shape));
}

void gather(const Tensor& tensor, std::uint64_t offset, std::span<std::byte> out) {
  if (out.empty()) {
    return;
  }
  if (const auto* memory = std::get_if<Memory>(&tensor.data)) {
    const std::uint64_t item = item_size(tensor.dtype);
    copy_out_of(tensor, *memory)
        .run(offset / item, out.size() / item, memory->data, 0, out.data(),
             -static_cast<std::int64_t>(offset));
  } else {
    std::get<ByteSource>(tensor.data)(offset, out);
  }
}

}  // namespace ckptdb::engine
