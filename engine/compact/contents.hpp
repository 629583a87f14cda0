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

struct ManifestContents {
  Bytes tree;
  std::vector<TensorRecord> tensors;      ///< In order of name.
  std::vector<TensorRecord> attachments;  ///< In order of name.

  [[nodiscard]] static ManifestContents of(const Manifest& manifest);
  /// The contents less what the globs match, as in without_matches(). Nothing if nothing matches.
  [[nodiscard]] static std::optional<ManifestContents> without(const Manifest& manifest,
                                                               std::span<const std::string> globs);

  /// How many tensor names of `other` these contents lack.
  [[nodiscard]] std::uint64_t count_missing(const Manifest& other) const;
  /// The tensors in the order of the tree, which is how saves lay them out, then the attachments.
  [[nodiscard]] std::vector<TensorRecord*> in_stored_order();
  /// Reads every page table, to find the segments that the manifest needs.
  [[nodiscard]] ManifestBody encode(const StoreFolder& store) const;
};

/// The size of all the tensors and attachments, as they would be in memory.
[[nodiscard]] std::uint64_t logical_bytes(const Manifest& manifest);

/// A new manifest for an existing snapshot. Its segments are durable, under the lease.
struct NextGeneration {
  Lease& lease;
  Bytes header;
  const ManifestBody& body;
};

struct Replacement {
  ManifestId of;
  std::optional<NextGeneration> manifest{};
  std::optional<std::uint64_t> compacted_form{};
  bool needs_no_ref = false;  ///< Refuse if the snapshot has become a head or got a tag.
};

/// Changes what the catalog lists for one snapshot, atomically and durably, and returns the new
/// entry. Returns nothing, and changes nothing, if the snapshot has been removed or has a ref
/// despite `needs_no_ref`. Clean-up removes the old manifest, and the segments that only it needs.
[[nodiscard]] std::optional<CatalogEntry> publish_replacement(const StoreFolder& store,
                                                              const Replacement& replacement);

}  // namespace ckptdb::engine
