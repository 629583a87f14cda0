#pragma once

// The checksums that segments' footers hold. They check a layer without building its page, and they
// identify equal layers wherever those lie, in any store.

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "format/segment.hpp"
#include "history/segment_store.hpp"

namespace ckptdb::engine {

/// Keeps a bounded number of footers. Safe for many threads, which read different footers at once.
class Footers {
 public:
  explicit Footers(const SegmentStore& segments) : segments_(segments) {}

  /// Nothing if the footer cannot be read, or does not list the extent.
  [[nodiscard]] std::optional<Hash> checksum_of(const Extent& extent);

 private:
  struct Footer {
    std::mutex mutex;
    std::optional<std::vector<FooterEntry>> entries;
  };

  [[nodiscard]] std::shared_ptr<Footer> footer_of(SegmentId id);

  const SegmentStore& segments_;
  std::mutex mutex_;
  std::map<SegmentId, std::shared_ptr<Footer>> footers_;
  std::atomic<std::size_t> entries_ = 0;
};

}  // namespace ckptdb::engine
