#pragma once

// A bucket as the other side of a push or a pull. A bucket is laid out as a store is, but its
// catalog lists every snapshot, so replacing that one file publishes a change.

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "ckptdb/bucket.hpp"
#include "format/catalog.hpp"
#include "format/manifest.hpp"
#include "history/publish.hpp"

namespace ckptdb::engine {

/// A bucket's history, with local copies of its small files. A bucket has no lock, so a change
/// that another push has overtaken throws Conflict.
class BucketHistory final : public HistoryWriter {
 public:
  /// In Read mode, throws NotFound if nothing was pushed to the bucket. In Append mode such a
  /// bucket starts empty, but throws InvalidArgument if it holds other files.
  BucketHistory(Bucket& bucket, Mode mode);

  [[nodiscard]] const StoreFolder& folder() const { return folder_; }
  [[nodiscard]] const FileHistory& current() override { return *current_; }

  /// Throws InvalidArgument if anything but a push can have committed to the bucket, since its
  /// catalog would then not list every snapshot.
  void refuse_a_store();
  /// Skips the manifests that have been fetched already.
  void fetch_manifests(std::span<const SnapshotId> ids);
  [[nodiscard]] Manifest manifest(SnapshotId id) const;
  [[nodiscard]] SegmentUses list_segments();

  [[nodiscard]] Bucket::Move move_of(SegmentId segment, Path local, std::uint64_t size) const;

  [[nodiscard]] std::string describe_damage(std::string_view problem) const;
  /// Runs `read`, and names the bucket in any damage that it meets.
  template <typename Read>
  auto naming_bucket(const Read& read) const {
    return rewording_corruption([&](const char* message) { return describe_damage(message); },
                                read);
  }

 private:
  void add_files(const Change& change) override;
  void replace_catalog(const Catalog& catalog) override;

  /// Nothing if the bucket has no catalog.
  [[nodiscard]] std::optional<Catalog> fetch_catalog();
  [[nodiscard]] Catalog new_catalog() const;
  /// `path` is in folder().
  [[nodiscard]] Bucket::Move move_of(const Path& path) const;
  [[nodiscard]] ManifestId manifest_id(SnapshotId id) const;
  [[noreturn]] void fail_overtaken() const;

  Bucket& bucket_;
  Mode mode_;
  StoreFolder folder_;
  std::optional<Catalog> published_;  ///< The catalog that the bucket was last seen to have.
  std::optional<FileHistory> current_;
};

// Whole files are checked against their own checksums before they are pushed or published.

/// Throws Corruption. Returns the segments that the manifest needs.
[[nodiscard]] SegmentUses check_manifest(const Manifest& manifest);

/// What is wrong with each of the segments that is damaged. Damage that is `known` does not count:
/// it harms only some snapshots, and their reads will find it.
[[nodiscard]] std::map<SegmentId, std::string> check_segments(const SegmentStore& store,
                                                              const SegmentUses& segments,
                                                              const std::set<Extent>& known,
                                                              const OpenOptions& options);

}  // namespace ckptdb::engine
