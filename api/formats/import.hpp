#pragma once

// The two halves of an import. The first checks the source and changes nothing, so the store need
// not exist until the second.

#include "common/converter.hpp"

namespace ckptdb::formats {

/// `store` is the path or the URL of the store that the source is meant for.
[[nodiscard]] ReadOptions read_options_for(const Path& store, const ImportOptions& options);

[[nodiscard]] Checkpoint read_source(const Path& given, const Path& store,
                                     const ImportOptions& options);

SnapshotInfo save_checkpoint(const Store& store, const Path& source, Checkpoint checkpoint,
                             const ImportOptions& options);

}  // namespace ckptdb::formats
