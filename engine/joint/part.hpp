#pragma once

#include <span>

#include "ckptdb/part.hpp"
#include "codec/bytes.hpp"
#include "index/store_folder.hpp"

namespace ckptdb::engine {

/// As Store::write_part(). It takes no lock on the store, so any number may run at once.
[[nodiscard]] Bytes write_part(const StoreFolder& store, ByteView ticket,
                               std::span<const TensorPart> parts, const Progress& progress);

/// As ckptdb::digest_of().
[[nodiscard]] Bytes digest_of_bytes(const Tensor& tensor);

}  // namespace ckptdb::engine
