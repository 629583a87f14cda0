#include "ckptdb/mapping.hpp"

#include "read/mapping.hpp"

namespace ckptdb {

const TensorInfo& Mapping::info() const noexcept { return *tensor_->info; }

std::span<std::byte> Mapping::bytes() const noexcept { return tensor_->bytes; }

}  // namespace ckptdb
