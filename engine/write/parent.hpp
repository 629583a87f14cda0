#pragma once

// The snapshot that a commit builds on, and which of its pages the commit may share. The parent
// stays pinned until the new manifest keeps those pages alive. Damage to the parent makes fewer
// pages shareable, and never fails a save.

#include <cstdint>
#include <memory>
#include <optional>
#include <set>

#include "history/lease.hpp"
#include "write/classifier.hpp"
#include "write/scrub.hpp"

namespace ckptdb::engine {

/// Which of the parent's pages a write may share.
struct Sharing {
  /// The segments that the commit vacates. By default: those that are sparse, or small and too
  /// many.
  const std::set<SegmentId>* to_vacate = nullptr;
  /// For a writer of a commit in parts. If the parent lists a part with the same boxes, the writer
  /// shares only from that part, and reads no more of the manifest.
  std::optional<PartKey> part{};
  /// From lost_segments(). By default, the segments that could be shared are looked up.
  const std::set<SegmentId>* lost = nullptr;
};

/// Safe for many threads.
class ParentPages {
 public:
  /// Shares nothing.
  ParentPages() = default;
  /// `parent` must outlive this object.
  explicit ParentPages(const PinnedSnapshot& parent, ScrubTurns turns = {},
                       const Sharing& sharing = {});

  /// The segments of `parent` that are missing, have the wrong size, or are due to be scrubbed and
  /// have a damaged header or footer.
  [[nodiscard]] static std::set<SegmentId> lost_segments(const PinnedSnapshot& parent,
                                                         ScrubTurns turns);

  /// A table that has this content, in any tensor.
  [[nodiscard]] std::optional<TableRef> find_equal(const TableKey& key) const;
  /// As same_place_in().
  [[nodiscard]] std::optional<TableRef> find_same_place(const TableRef& table) const;

  [[nodiscard]] bool can_share(const Extent& extent) const;
  /// Whether a commit with this encoding can list the page as it is.
  [[nodiscard]] bool can_share(const Page& page, Encoding encoding) const;
  /// As can_share(), but the page may have patches that must first move out of vacated segments,
  /// and a step patch that must be dropped.
  [[nodiscard]] bool can_keep(const Page& page, Encoding encoding) const;

  /// The segments whose pages the commit writes afresh, so that they can be reclaimed.
  [[nodiscard]] const std::set<SegmentId>& vacated() const { return vacated_; }
  /// The size of a segment that can_share() has accepted.
  [[nodiscard]] std::uint64_t size_of(SegmentId segment) const {
    return segments_.at(segment).size;
  }

 private:
  [[nodiscard]] std::vector<const TensorRecord*> shareable_records() const;
  void vacate_sparse_segments();
  void vacate_small_commits(std::uint64_t small_size, std::size_t most);
  void vacate(SegmentId segment);

  const Manifest* manifest_ = nullptr;
  std::unique_ptr<Part> part_;  ///< With its boxes sorted by name. Null for the whole manifest.
  SegmentUses segments_;
  std::set<SegmentId> vacated_;
  std::set<Extent> damaged_;
  FlatMap<TableKey, TableRef, TableKey::Hasher> tables_;
};

struct Parent {
  std::optional<SnapshotId> id;
  Pin snapshot;                  ///< Null if there is no parent, or it is damaged.
  std::uint64_t scrub_turn = 0;  ///< The new save's turn, as in CommitEffects.
  std::unique_ptr<Lease> lease;  ///< Null unless it is from pin_and_lease().

  /// Pins the parent that a save with these options has now. Throws NotFound for an unknown parent,
  /// and also throws as check_refs() does.
  [[nodiscard]] static Parent pin(const OpenStore& store, const SaveOptions& options);

  /// As pin(), for a process that only writes a part of the commit, and so claims no branch.
  [[nodiscard]] static Parent pin_for_part(const OpenStore& store, const SaveOptions& options);

  /// As pin(), and takes the save's lease, which in a bucket is what keeps the parent's pages.
  /// `store` must outlive the result.
  [[nodiscard]] static Parent pin_and_lease(const OpenStore& store, const SaveOptions& options,
                                            bool has_many_writers = false);

  /// The pages that a save with these options may share. This Parent must outlive the result.
  [[nodiscard]] ParentPages pages_for(const SaveOptions& options, ScrubTurns turns,
                                      const Sharing& sharing) const;
};

/// Returns the head of the save's branch. Throws Conflict if its tag is a branch, or the reverse.
std::optional<SnapshotId> check_refs(const History& history, const SaveOptions& options);

}  // namespace ckptdb::engine
