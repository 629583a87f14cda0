#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "format/manifest.hpp"
#include "index/store_folder.hpp"
#include "write/base.hpp"
#include "write/lease.hpp"

namespace ckptdb::engine {

struct BoxToWrite {
  std::string_view name;
  const Tensor* source;  ///< Has the shape of the box.
  Box* box;              ///< From make_box(). Its tables are filled in.
};

struct WrittenBoxes {
  SegmentUses segments;     ///< All that the boxes need, old and new.
  std::uint64_t bytes = 0;  ///< The size of the new ones.
};

struct WriteSettings {
  const StoreFolder& store;
  const Base& base;
  bool share_equal_tables;
  const Progress& progress;
};

/// Hashes every page on all cores, and makes durable those that no earlier page can stand for.
/// Throws Conflict if it finds that a source changed under it.
[[nodiscard]] WrittenBoxes write_boxes(std::span<const BoxToWrite> boxes, Lease& lease,
                                       const WriteSettings& settings);

}  // namespace ckptdb::engine
