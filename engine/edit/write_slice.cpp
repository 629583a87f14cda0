#include "edit/write_slice.hpp"

#include "core/shape.hpp"
#include "core/strided_copy.hpp"
#include "read/box_slice.hpp"

namespace ckptdb::engine {

void write_slice(const MappedTensor& tensor, const Slice& slice, ByteView bytes) {
  const DType dtype = tensor.info->dtype;
  const Shape& shape = tensor.info->shape;
  const Slice complete = complete_slice(slice, shape);
  const Shape given = Tensor::view(dtype, shape_of(complete), bytes).shape;
  if (const auto part = BoxSlice::intersect(dtype, {Shape(shape.size()), shape, {}}, complete)) {
    const StridedCopy copy(dtype, given, row_major_strides(dtype, given), part->strides(), false);
    copy.run(0, part->item_count(), bytes.data(), 0, &tensor.bytes[part->offset_of(0)], 0);
  }
}

}  // namespace ckptdb::engine
