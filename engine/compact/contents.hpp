#pragma once

// A manifest in a form that can be changed, and the publishing of the result as that manifest's
// next generation. The snapshot keeps its id, and open readers keep the old generation.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "format/manifest.hpp"
#include "history/lease.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// All that a manifest says of a state, in a form that can be changed and written again.
struct ManifestContents {
  Bytes tree;
  std::vector<TensorRecord> tensors;      ///< In order of name.
  std::vector<TensorRecord> attachments;  ///< In order of name.

  [[nodiscard]] static ManifestContents of(const Manifest& manifest);
  /// Without what the globs match, as without_matches() has it. Nothing if they match nothing.
  [[nodiscard]] static std::optional<ManifestContents> without(const Manifest& manifest,
                                                               std::span<const std::string> globs);

  /// How many of the names of tensors in `other` this lacks.
  [[nodiscard]] std::uint64_t count_missing(const Manifest& other) const;
  /// The tensors in the order of the tree, which is how saves lay them out, then the attachments.
  [[nodiscard]] std::vector<TensorRecord*> in_stored_order();
  /// It reads every page table, to find the segments that are needed.
  [[nodiscard]] ManifestBody encode(const StoreFolder& store) const;
};

/// Of all the tensors and attachments, as they would be in memory.
[[nodiscard]] std::uint64_t logical_bytes(const Manifest& manifest);

/// A manifest for a snapshot that has one already. Its segments are durable, under the lease.
struct NextGeneration {
  Lease& lease;
  Bytes header;
  const ManifestBody& body;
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
