#pragma once

// The write pipeline, as saves, edits and the parts of a commit run it. On all cores, each table's
// source hashes its pages, the classifier shares what the parent has, and the page writer stores
// the rest as patches or whole. Compaction and copying run the same stages from
// compact/rewrite.hpp.

#include <cstdint>
#include <span>

#include "history/lease.hpp"
#include "write/parent.hpp"

namespace ckptdb::engine {

struct WriteSettings {
  const ParentPages& parent;
  const Progress& progress;
  Encoding encoding = Encoding::Auto;
  Duplicates duplicates = Duplicates::Tables;
  ScrubTurns scrub_turns{};
};

struct WrittenTables {
  PageNeeds needs;          ///< Has every segment that the tables need, old and new.
  std::uint64_t bytes = 0;  ///< The size of the new segments.

  /// Adds what another writer of the same commit has written.
  void add(const WrittenTables& other);
};

/// Fills in the result of every job, and makes the new segments durable. Throws Conflict if a
/// source has changed meanwhile, and Corruption if it needs a stored page that is damaged.
[[nodiscard]] WrittenTables write_tables(std::span<const TableJob> jobs, Lease& lease,
                                         const WriteSettings& settings);

}  // namespace ckptdb::engine
