#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "format/extent_set.hpp"
#include "read/page_reader.hpp"

namespace ckptdb::engine {

/// The checksums of a store's layers as they are stored, which tell equal layers in any two stores.
/// It keeps a bounded number of footers. Safe for many threads.
class Footers {
 public:
  explicit Footers(const Layout& layout) : layout_(layout) {}

  /// Nothing if the segment or its footer is damaged.
  [[nodiscard]] std::optional<Hash> checksum_of(const Extent& extent);
  /// Whether the bytes there have that checksum. It reads each extent once.
  [[nodiscard]] bool is_sound(const Extent& extent, PageReader& reader);

 private:
  const Layout& layout_;
  std::mutex mutex_;
  std::map<SegmentId, std::vector<FooterEntry>> footers_;
  std::size_t entries_ = 0;
  ExtentSet sound_;
};

}  // namespace ckptdb::engine
