#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ckptdb/bucket.hpp"
#include "format/catalog.hpp"
#include "format/manifest.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// Local copies of a bucket's small files. A bucket is laid out as a store is, but its catalog
/// lists every snapshot, and so is all that has to be replaced to publish some.
class BucketHistory {
 public:
  explicit BucketHistory(Bucket& bucket);

  [[nodiscard]] const StoreFolder& folder() const { return folder_; }

  /// As it is now. Nothing if the bucket has none. Append says that it is to be replaced.
  [[nodiscard]] std::optional<Catalog> fetch_catalog(Mode mode);
  /// Throws InvalidArgument if anything but a push can have committed there, since its catalog
  /// would then not list every snapshot.
  void refuse_a_store();
  /// Those that it has not fetched yet.
  void fetch_manifests(std::span<const ManifestId> ids);
  [[nodiscard]] Manifest manifest(ManifestId id) const;
  [[nodiscard]] SegmentUses list_segments();

  /// `path` is in folder().
  [[nodiscard]] Bucket::Move move_of(const Path& path) const;
  [[nodiscard]] Bucket::Move move_of(SegmentId segment, const Layout& local,
                                     std::uint64_t size) const;

  /// Runs `read`, and names the bucket in any damage that it meets.
  template <typename Read>
  auto naming_bucket(const Read& read) const {
    try {
      return read();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::Corruption) {
        throw;
      }
      throw Error(error.code(), "what was fetched from " + quote(bucket_.name()) +
                                    " is damaged: " + error.what());
    }
  }

 private:
  Bucket& bucket_;
  StoreFolder folder_;
};

// Whole files, checked against their own checksums before they go anywhere.

/// Throws Corruption. Returns the segments that it needs.
[[nodiscard]] SegmentUses check_manifest(const Manifest& manifest);

/// What is wrong with each of the segments in `layout` that is unsound. Damage that is `known` does
/// not count: it harms only some snapshots, and their reads will find it.
[[nodiscard]] std::map<SegmentId, std::string> check_segments(const Layout& layout,
                                                              const SegmentUses& segments,
                                                              const std::set<Extent>& known,
                                                              const OpenOptions& options);

}  // namespace ckptdb::engine
