#pragma once

#include <set>
#include <span>

#include "format/layout.hpp"

// The extents that have had a part in a failed check. No save shares one, and nothing maps one
// without checking it, so an entry that is wrong or stale costs time and nothing else.
//
// Whoever meets damage leaves a note, which is an empty file and needs no lock. The next change to
// the catalog moves the notes into it.
namespace ckptdb::engine {

struct StoreFolder;

/// What one open store has met and could not leave a note of. Guarded by hold_off_forks().
struct UnwrittenDamage {
  std::set<Extent> extents;
};

/// It cannot fail. Without `as_notes`, or if notes cannot be written, only this open store knows.
void record_damage(const StoreFolder& store, std::span<const Extent> extents, bool as_notes);

/// From the catalog, the notes and this open store's memory.
[[nodiscard]] std::set<Extent> read_recorded_damage(const StoreFolder& store);

/// Read these before the catalog, or one that is being moved there could be missed.
[[nodiscard]] std::set<Extent> read_damage_notes(const Layout& layout);
void remove_damage_notes(const Layout& layout, const std::set<Extent>& extents);

/// Whether any of `damaged` lies in the segment.
[[nodiscard]] bool has_damage_in(const std::set<Extent>& damaged, SegmentId segment);

}  // namespace ckptdb::engine
