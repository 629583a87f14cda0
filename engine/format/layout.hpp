#pragma once

// The name of every file in a store, and the ids from which those names are made. A name that does
// not parse back exactly belongs to someone else, and is never touched.

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "ckptdb/snapshot_info.hpp"
#include "core/arithmetic.hpp"
#include "io/file.hpp"
#include "io/permissions.hpp"

namespace ckptdb::engine {

/// Keeps arithmetic on ids from overflowing.
inline constexpr SnapshotId kMostSnapshots = SnapshotId{1} << 62U;

inline constexpr std::uint64_t kLongestExtent = 32 * kMiB;

using LeaseId = std::uint64_t;

/// Both halves are random, so segments from different stores never clash.
struct SegmentId {
  LeaseId lease = 0;
  std::uint64_t serial = 0;

  auto operator<=>(const SegmentId&) const = default;
};

/// A segment's object in a bucket.
struct SegmentObject {
  SegmentId segment;
  std::uint64_t upload = 0;  ///< Random, if a push has had to upload the segment a second time.

  auto operator<=>(const SegmentObject&) const = default;
};

/// A run of bytes in a segment.
struct Extent {
  SegmentId segment;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  [[nodiscard]] std::uint64_t end() const { return offset + size; }
  [[nodiscard]] bool contains(const Extent& other) const {
    return segment == other.segment && offset <= other.offset && other.end() <= end();
  }

  auto operator<=>(const Extent&) const = default;
};

struct ManifestId {
  SnapshotId snapshot = 0;
  std::uint64_t generation = 0;  ///< Rises when a snapshot's manifest is written anew.

  auto operator<=>(const ManifestId&) const = default;
};

class Layout {
 public:
  explicit Layout(Path root) : root_(std::move(root)) {}

  [[nodiscard]] const Path& root() const { return root_; }
  [[nodiscard]] Path catalog() const { return root_ / "catalog"; }
  [[nodiscard]] Path new_catalog() const { return root_ / "catalog.new"; }
  [[nodiscard]] Path index() const { return root_ / "index.mdb"; }
  [[nodiscard]] Path new_index() const { return root_ / "index.new"; }
  [[nodiscard]] Path lock() const { return root_ / "lock"; }
  [[nodiscard]] Path reserve() const { return root_ / "reserve"; }
  [[nodiscard]] Path snapshots() const { return root_ / "snapshots"; }
  [[nodiscard]] Path segments() const { return root_ / "segments"; }
  [[nodiscard]] Path leases() const { return root_ / "leases"; }
  [[nodiscard]] Path damage_notes() const { return root_ / "damage"; }
  /// The folder for the files that a pull has fetched and not yet published.
  [[nodiscard]] Path incoming() const { return root_ / "incoming"; }

  [[nodiscard]] Path manifest(ManifestId id) const;
  /// A manifest that has been written but not yet published: of a commit, or else for the
  /// snapshot `replaced`.
  [[nodiscard]] Path new_manifest(LeaseId lease, SnapshotId replaced = 0) const;
  /// The manifest of a removed snapshot, which stays for as long as it is pinned.
  [[nodiscard]] Path dead_manifest(ManifestId id) const;
  [[nodiscard]] Path segment(SegmentId id) const;
  [[nodiscard]] Path lease(LeaseId id) const;
  [[nodiscard]] Path clean_up_request(std::uint64_t number) const;
  [[nodiscard]] Path damaged_catalog(std::uint64_t number) const;
  /// An empty file, whose name says that the extent has failed a check.
  [[nodiscard]] Path damage_note(const Extent& extent) const;
  /// The file that lists the segments which an unreadable manifest may need.
  [[nodiscard]] Path hold(ManifestId id) const;

  // Only a bucket has these.
  [[nodiscard]] Path log() const { return root_ / "log"; }
  [[nodiscard]] Path log_record(std::uint64_t number) const;
  /// An empty object, by which a listing of the log shows whose log it is.
  [[nodiscard]] Path log_owner(const Uuid& store) const;
  /// As damage_note(), where a listing of the log shows it.
  [[nodiscard]] Path damage_note_in_log(const Extent& extent) const;
  [[nodiscard]] Path segment_object(SegmentObject object) const;
  /// An empty object, on which writers test put-if-absent.
  [[nodiscard]] Path probe() const { return root_ / ".probe"; }

  /// The permissions for a new file: the catalog's, or while the catalog is missing, the index's.
  [[nodiscard]] Permissions permissions() const;

 private:
  Path root_;
};

// Each parser returns nothing unless `name` is exactly what Layout would call the file.
[[nodiscard]] std::optional<ManifestId> parse_manifest_name(std::string_view name);
[[nodiscard]] std::optional<ManifestId> parse_dead_manifest_name(std::string_view name);
[[nodiscard]] std::optional<ManifestId> parse_hold_name(std::string_view name);
[[nodiscard]] std::optional<LeaseId> parse_new_manifest_name(std::string_view name);
[[nodiscard]] std::optional<SegmentId> parse_segment_name(std::string_view name);
[[nodiscard]] std::optional<SegmentObject> parse_segment_object_name(std::string_view name);
[[nodiscard]] std::optional<std::uint64_t> parse_log_record_name(std::string_view name);
[[nodiscard]] std::optional<LeaseId> parse_lease_name(std::string_view name);
[[nodiscard]] std::optional<std::uint64_t> parse_request_name(std::string_view name);
[[nodiscard]] std::optional<Extent> parse_damage_note_name(std::string_view name);

/// Whether a file of this name, at the top of a store, is a catalog that is being written.
[[nodiscard]] inline bool is_catalog_draft(std::string_view name) {
  return name.starts_with("catalog.") && name.ends_with(".new");
}

}  // namespace ckptdb::engine
