#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <string_view>
#include <unordered_map>

#include "format/manifest.hpp"
#include "history/pinned_snapshot.hpp"
#include "write/scrub.hpp"

namespace ckptdb::engine {

/// Identifies the plain bytes under one page table.
struct Content {
  Hash digest;
  std::uint64_t size = 0;

  bool operator==(const Content&) const = default;

  struct Hasher {
    std::size_t operator()(const Content& content) const { return content.digest.low; }
  };
};

/// What a commit may share with its parent. Damage to the parent makes less of it shareable, and
/// never fails the commit. Safe for many threads.
class ParentPages {
 public:
  struct TableIn {
    const Box* box;
    std::uint64_t table;
  };

  /// Shares nothing.
  explicit ParentPages(Encoding encoding) : encoding_(encoding) {}
  /// `parent` must outlive this.
  ParentPages(const PinnedSnapshot& parent, Encoding encoding)
      : ParentPages(parent, encoding, lost_segments(parent)) {}
  /// For a caller who has been told those, and so need not look at each file. It vacates
  /// `to_vacate`, or by default the sparsest segments.
  ParentPages(const PinnedSnapshot& parent, Encoding encoding, const std::set<SegmentId>& lost,
              const std::set<SegmentId>* to_vacate = nullptr);

  /// Those that it needs and that are missing, are not as long as they were, or have their turn and
  /// a damaged header or footer.
  [[nodiscard]] static std::set<SegmentId> lost_segments(const PinnedSnapshot& parent,
                                                         ScrubTurns turns = {});

  /// A table of the parent, in any tensor, that has this content. Null if there is none.
  [[nodiscard]] const TableIn* find_table(const Content& content) const;

  /// The parent's box of this name that starts where `box` does and has its page size, or null.
  [[nodiscard]] const Box* find_box(std::string_view name, const Box& box) const;

  [[nodiscard]] bool can_share(const Extent& extent) const;
  [[nodiscard]] bool can_share(const Page& page) const;
  /// Whether it can be shared once its patches have moved out of segments that are being vacated.
  [[nodiscard]] bool can_keep(const Page& page) const;
  [[nodiscard]] bool allows_patches() const { return encoding_ != Encoding::Raw; }
  [[nodiscard]] bool packs() const { return encoding_ == Encoding::Packed; }

  /// The segments whose pages the commit writes afresh, so that they can be reclaimed.
  [[nodiscard]] const std::set<SegmentId>& vacated() const { return vacated_; }

  /// The size of a segment that can_share() has accepted.
  [[nodiscard]] std::uint64_t size_of(SegmentId segment) const {
    return segments_.at(segment).size;
  }

 private:
  void learn(const PinnedSnapshot& parent, const std::set<SegmentId>& lost);
  void vacate_sparse_segments();
  void vacate(SegmentId segment);

  Encoding encoding_;
  SegmentUses segments_;
  std::set<SegmentId> vacated_;
  std::set<Extent> damaged_;
  std::unordered_map<Content, TableIn, Content::Hasher> tables_;
  std::unordered_multimap<std::string_view, const TensorRecord*> holders_;
};

}  // namespace ckptdb::engine
