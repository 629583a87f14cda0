#pragma once

#include "ckptdb/snapshot_info.hpp"
#include "codec/bytes.hpp"

// All of a SnapshotInfo but its id, which is chosen after the manifest is written.
namespace ckptdb::engine {

/// The size does not depend on `bytes_written`.
void encode_summary(ByteWriter& out, const SnapshotInfo& info);

[[nodiscard]] SnapshotInfo decode_summary(ByteReader& in);

}  // namespace ckptdb::engine
