#pragma once

// How a copy stores the pages that its destination lacks. Layers move as they are, and none is
// decoded unless it has to be.

#include <mutex>

#include "compact/rewrite.hpp"
#include "format/segment.hpp"
#include "read/page_reader.hpp"

namespace ckptdb::engine {

/// The layers of a copy's destination, which are checked before they are shared. Safe for many
/// threads.
class DestinationLayers {
 public:
  explicit DestinationLayers(const SegmentStore& segments) : footers_(segments) {}

  /// Whether the extent's bytes have this checksum. A sound extent is read only once.
  [[nodiscard]] bool has(const Extent& extent, const Hash& checksum, PageReader& reader);

 private:
  Footers footers_;
  std::mutex mutex_;
  ExtentSet sound_;
};

/// Copies layers as they are, so a compacted history stays small, and checks each on its way. The
/// layers at the bottom of a chain that the neighbour has too are shared instead.
class CopyPolicy final : public RewritePolicy {
 public:
  /// `is_followed`: more snapshots are to come, which may need the rest of a chain.
  CopyPolicy(Footers& source, DestinationLayers& destination, bool is_followed)
      : source_(source), destination_(destination), is_followed_(is_followed) {}

  [[nodiscard]] bool may_keep(const Extent& /*extent*/) const override { return false; }
  [[nodiscard]] bool has_work(std::span<const OpenTable> tables) const override {
    return !tables.empty() && !tables[0].unshared.empty();
  }
  void store(std::span<OpenTable> tables, PageWriter& writer) const override;

 private:
  /// Shares or rewrites what it can. Returns how many of the page's layers need no copying.
  [[nodiscard]] std::size_t share_lower_layers(OpenTable& table, std::size_t at,
                                               PageWriter& writer) const;
  [[nodiscard]] std::size_t layers_in_common(const Page& page, const Page& neighbour,
                                             PageWriter& writer) const;
  [[nodiscard]] Layer copy(const OpenTable& table, const Layer& layer, PageWriter& writer) const;

  Footers& source_;
  DestinationLayers& destination_;
  bool is_followed_;
};

}  // namespace ckptdb::engine
