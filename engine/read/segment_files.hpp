#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "format/layout.hpp"

namespace ckptdb::engine {

/// The segments that one call has open, which its threads share. Their number is bounded, and none
/// stays open between calls: the pin keeps their names valid.
class SegmentFiles {
 public:
  enum class Pattern : std::uint8_t { Scattered, Sequential };

  SegmentFiles(const Layout& layout, Pattern pattern) : layout_(layout), pattern_(pattern) {}

  /// Throws Corruption if it is missing.
  [[nodiscard]] std::shared_ptr<const File> open(SegmentId id);

 private:
  struct Open {
    std::shared_ptr<const File> file;
    std::uint64_t last_use = 0;
  };

  const Layout& layout_;
  Pattern pattern_;
  std::mutex mutex_;
  std::map<SegmentId, Open> open_;
  std::uint64_t uses_ = 0;
};

}  // namespace ckptdb::engine
