#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "format/page.hpp"
#include "io/buffer.hpp"
#include "read/segment_files.hpp"

namespace ckptdb::engine {

/// The patches that one commit made to neighbouring pages lie side by side, and each is small. This
/// keeps a window on each such run, so that a chain of them costs a few reads and not one each.
class PatchWindows {
 public:
  explicit PatchWindows(SegmentFiles& files) : files_(files) {}

  /// `runs` are in order, and are about to be read from start to end.
  void open_on(const std::vector<Extent>& runs);

  /// Nothing if it is in none of the runs, or too long. Valid until the next call.
  [[nodiscard]] std::optional<ByteView> try_read(const Extent& patch);

 private:
  struct Window {
    Extent run;
    Extent shown{};
  };

  SegmentFiles& files_;
  std::vector<Window> windows_;
  Buffer memory_;
};

}  // namespace ckptdb::engine
