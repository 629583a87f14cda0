#include "write/base.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {

std::set<SegmentId> ParentPages::lost_segments(const PinnedSnapshot& parent, ScrubTurns turns) {
  const Scrubber scrubber(parent.store(), turns);
  std::set<SegmentId> lost;
  succeeds_undamaged([&] {
    for (const auto& [segment, use] : parent.manifest().read_segments()) {
      if (size_if_present(parent.store().layout.segment(segment)) != use.size ||
          !scrubber.passes(segment)) {
        lost.insert(segment);
      }
    }
  });
  return lost;
}

ParentPages::ParentPages(const PinnedSnapshot& parent, Encoding encoding,
                         const std::set<SegmentId>& lost, const std::set<SegmentId>* to_vacate)
    : ParentPages(encoding) {
  damaged_ = read_recorded_damage(parent.store());
  // Whatever was learned before any damage is still sound.
  succeeds_undamaged([&] { learn(parent, lost); });
  if (to_vacate != nullptr) {
    std::ranges::for_each(*to_vacate, [&](SegmentId segment) { vacate(segment); });
  } else if (parent.store().open_catalog().has_removals()) {
    // Until snapshots are removed, older ones need all that the parent does not.
    vacate_sparse_segments();
  }
}

/// A segment goes only when none of it is needed, so a few pages could keep it for ever. Refusing
/// to share from it makes this commit write them afresh.
void ParentPages::vacate_sparse_segments() {
  constexpr double kSparse = 0.6;
  // More than the header and the padding before a first page, which a new segment has as well.
  constexpr std::uint64_t kWorthwhileBytes = 96 * kKiB;
  std::vector<std::pair<double, SegmentId>> sparse;
  std::uint64_t budget = 0;
  for (const auto& [segment, use] : segments_) {
    budget += use.used / 4;
    const double share = static_cast<double>(use.used) / static_cast<double>(use.size + 1);
    if (share < kSparse && use.size - use.used >= kWorthwhileBytes) {
      sparse.emplace_back(share, segment);
    }
  }
  std::ranges::sort(sparse);
  std::uint64_t spent = 0;
  for (const auto& candidate : sparse) {
    const std::uint64_t cost = segments_.at(candidate.second).used;
    if (spent == 0 || spent + cost <= budget) {
      spent += cost;
      vacate(candidate.second);
    }
  }
}

void ParentPages::vacate(SegmentId segment) {
  if (segments_.erase(segment) > 0) {
    vacated_.insert(segment);
  }
}

void ParentPages::learn(const PinnedSnapshot& parent, const std::set<SegmentId>& lost) {
  const Manifest& manifest = parent.manifest();
  for (const auto& [segment, use] : manifest.read_segments()) {
    if (!lost.contains(segment)) {
      segments_.emplace(segment, use);
    }
  }
  for (const TensorTable* table : {&manifest.tensors(), &manifest.attachments()}) {
    const std::vector<const TensorRecord*> records = table->all();
    holders_.reserve(holders_.size() + records.size());
    tables_.reserve(tables_.size() + records.size());
    for (const TensorRecord* record : records) {
      holders_.emplace(record->info.name, &table->holder_of(*record));
      for (const Box& box : record->boxes) {
        for (std::uint64_t at = 0; at < box.tables.size(); ++at) {
          const Content content{digest_of(box.tables[at]), box.paging.table_range(at).size};
          tables_.emplace(content, TableIn{&box, at});
        }
      }
    }
  }
}

const ParentPages::TableIn* ParentPages::find_table(const Content& content) const {
  const auto found = tables_.find(content);
  return found == tables_.end() ? nullptr : &found->second;
}

const Box* ParentPages::find_box(std::string_view name, const Box& box) const {
  for (auto [holder, end] = holders_.equal_range(name); holder != end; ++holder) {
    for (const Box& earlier : holder->second->boxes) {
      if (start_alike(earlier, box)) {
        return &earlier;
      }
    }
  }
  return nullptr;
}

bool ParentPages::can_share(const Extent& extent) const {
  return segments_.contains(extent.segment) && !damaged_.contains(extent);
}

bool ParentPages::can_share(const Page& page) const {
  return can_keep(page) && std::ranges::all_of(page.patches(), [&](const Layer& patch) {
           return can_share(patch.extent);
         });
}

bool ParentPages::can_keep(const Page& page) const {
  const auto can_stay = [&](const Layer& layer) { return can_share(layer.extent); };
  const auto can_stay_or_move = [&](const Layer& patch) {
    return can_stay(patch) ||
           (vacated_.contains(patch.extent.segment) && !damaged_.contains(patch.extent));
  };
  return (encoding_ != Encoding::Raw || page.is_zero() || page.is_raw()) &&
         std::ranges::all_of(page.below_patches(), can_stay) &&
         std::ranges::all_of(page.patches(), can_stay_or_move);
}

}  // namespace ckptdb::engine
