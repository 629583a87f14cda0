#pragma once

// An open store, as the rest of the engine passes it around, and its record of damage.

#include <chrono>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "ckptdb/options.hpp"
#include "core/fail.hpp"
#include "format/catalog.hpp"
#include "history/segment_store.hpp"

namespace ckptdb::engine {

// The record lists the extents that were part of a failed check. No save shares such an extent, and
// nothing maps it without a check, so an entry that is wrong or stale costs only time.
//
// Whoever meets damage leaves a note, which is an empty file and needs no lock. The next change to
// the catalog moves the notes into the catalog.

struct StoreFolder;

/// Damage that one open store has met and left no note of. Guarded by hold_off_forks().
struct UnwrittenDamage {
  std::set<Extent> extents;
};

/// Never fails. Without `as_notes`, or if notes cannot be written, only this open store knows.
void record_damage(const StoreFolder& store, std::span<const Extent> extents, bool as_notes);

/// The damaged extents in the catalog, in the notes and in this open store's memory.
[[nodiscard]] std::set<Extent> read_recorded_damage(const StoreFolder& store);

/// Read the notes before the catalog, or a note that is being moved there could be missed.
[[nodiscard]] std::set<Extent> read_damage_notes(const Layout& layout);
void remove_damage_notes(const Layout& layout, const std::set<Extent>& extents);

/// Whether any of `damaged` lies in the segment.
[[nodiscard]] bool has_damage_in(const std::set<Extent>& damaged, SegmentId segment);

/// An open store. It holds no descriptor and no lock between calls, which is why a store can be
/// opened twice, shared by threads, or carried across a fork.
struct StoreFolder {
  Layout layout;
  std::shared_ptr<const SegmentStore> segments = segments_in(layout);
  std::shared_ptr<UnwrittenDamage> unwritten_damage = std::make_shared<UnwrittenDamage>();
  Uuid uuid{};
  OpenOptions options{};
  std::chrono::system_clock::time_point opened = std::chrono::system_clock::now();

  /// Throws Corruption if the catalog is missing, and Conflict if it is now another store's.
  [[nodiscard]] CatalogFile open_catalog() const;

  /// Takes no pin. Throws Corruption if the manifest is missing or its header is damaged.
  [[nodiscard]] Manifest open_manifest(ManifestId id) const;
  /// Replaces the catalog, atomically and durably. The caller holds the exclusive lock.
  void write_catalog(const Catalog& catalog) const;

  /// Throws InvalidArgument if the store was opened for reading.
  void check_writable() const;

  /// The end of a message about damage that repair cures.
  [[nodiscard]] std::string advise_repair() const;

  /// Runs `work`, and adds advise_repair() to the message of any Corruption that it throws.
  template <typename Work>
  auto advising_repair(const Work& work) const {
    return rewording_corruption(
        [&](const std::string& message) { return message + "; " + advise_repair(); }, work);
  }
};

}  // namespace ckptdb::engine
