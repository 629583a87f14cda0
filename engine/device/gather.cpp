#include "device/gather.hpp"

#include "core/fail.hpp"
#include "core/shape.hpp"
#include "core/strided_copy.hpp"
#include "device/transfer.hpp"
#include "io/region.hpp"

namespace ckptdb::engine {
namespace {

StridedCopy copy_out_of(const Tensor& tensor, const Memory& memory) {
  return {tensor.dtype, tensor.shape, strides_of(tensor, memory),
          row_major_strides(tensor.dtype, tensor.shape), memory.big_endian};
}

bool is_row_major(const Tensor& tensor, const Memory& memory) {
  // Asked once for each tensor of a save, so the usual case builds no StridedCopy.
  return (!memory.big_endian &&
          strides_of(tensor, memory) == row_major_strides(tensor.dtype, tensor.shape)) ||
         copy_out_of(tensor, memory).is_plain();
}

}  // namespace

std::optional<ByteView> plain_bytes(const Tensor& tensor) {
  const auto* memory = std::get_if<Memory>(&tensor.data);
  if (memory == nullptr || memory->device || memory->late || !is_row_major(tensor, *memory)) {
    return std::nullopt;
  }
  return ByteView(memory->data, byte_size(tensor.dtype, tensor.shape));
}

void gather(const Tensor& tensor, std::uint64_t offset, std::span<std::byte> out) {
  if (out.empty()) {
    return;
  }
  const auto* memory = std::get_if<Memory>(&tensor.data);
  if (memory == nullptr) {
    std::get<ByteSource>(tensor.data)(offset, out);
  } else if (memory->device) {
    DeviceTransfer transfer;
    transfer.download(DeviceTensor(tensor), offset, out);
    transfer.finish();
  } else if (memory->late && is_row_major(tensor, *memory)) {
    if (!try_copy_if_mapped(memory->data + offset, out)) {
      fail(ErrorCode::Conflict, "a tensor was freed or resized before it had been captured");
    }
  } else {
    const std::uint64_t item = item_size(tensor.dtype);
    copy_out_of(tensor, *memory)
        .run(offset / item, out.size() / item, memory->data, 0, out.data(),
             -static_cast<std::int64_t>(offset));
  }
}

}  // namespace ckptdb::engine
