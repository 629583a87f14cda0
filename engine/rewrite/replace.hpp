#pragma once

#include <cstdint>
#include <optional>

#include "format/manifest.hpp"
#include "index/store_folder.hpp"
#include "write/lease.hpp"

namespace ckptdb::engine {

/// A manifest for a snapshot that has one already. Its segments are durable, under the lease.
struct NextGeneration {
  Lease& lease;
  Bytes header;
  ByteView body;
};

struct Replacement {
  ManifestId of;
  std::optional<NextGeneration> manifest{};
  std::optional<std::uint64_t> compacted_form{};
  bool needs_no_ref = false;  ///< It must not become a head or a tag meanwhile.
};

/// Changes what the catalog lists for one snapshot, atomically and durably, and returns the new
/// entry. Nothing, and no change, if the snapshot has been removed or has got a ref that it must
/// not have. Clean-up removes the old manifest, and what only that needs.
[[nodiscard]] std::optional<CatalogEntry> replace_listing(const StoreFolder& store,
                                                          const Replacement& replacement);

}  // namespace ckptdb::engine
