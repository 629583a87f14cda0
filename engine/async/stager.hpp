#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "async/staging_pool.hpp"
#include "io/buffer.hpp"
#include "read/page_reader.hpp"
#include "write/staged_table.hpp"
#include "write/table_writer.hpp"

namespace ckptdb::engine {

/// Copies the pages that differ from those of `base`, for one thread. It also copies those that the
/// writer may scrub, since the caller's memory will be gone if one fails.
class Stager {
 public:
  Stager(const Base& base, ScrubTurns turns, SegmentFiles& files, StagingArena arena)
      : base_(base), turns_(turns), reader_(files), arena_(std::move(arena)) {}

  /// Nothing if there is no room for them.
  [[nodiscard]] std::optional<StagedTable> try_stage(const TableJob& job);

 private:
  [[nodiscard]] std::vector<Page> earlier_pages(const TableJob& job);
  [[nodiscard]] bool is_stored(const TableJob& job, ByteView bytes, const Page& earlier) const;

  const Base& base_;
  ScrubTurns turns_;
  PageReader reader_;
  StagingArena arena_;
  Buffer gathered_;
};

}  // namespace ckptdb::engine
