#include <algorithm>
#include <functional>
#include <map>

#include "compact/compact.hpp"
#include "compact/contents.hpp"
#include "compact/known_pages.hpp"
#include "compact/plan.hpp"
#include "core/fail.hpp"
#include "maintain/usage.hpp"
#include "write/page_encoder.hpp"

namespace ckptdb::engine {
namespace {

class Estimator {
 public:
  Estimator(const OpenStore& store, const CompactOptions& options)
      : store_(store), options_(options) {}

  CompactReport run() {
    std::optional<FileBytes> measured;
    (void)damage_in([&] { measured = measure_files(store_); });
    const FileBytes before =
        measured ? *measured : FileBytes{store_.history->measure(store_).files};
    std::uint64_t unaccounted = before.all - before.unlisted;
    for (const SnapshotId id : plan_.order()) {
      unaccounted -= std::min(unaccounted, plan_.bytes_written_by(id));
    }
    meter_.expect(plan_.logical_bytes(plan_.order()));
    for (const SnapshotId id : plan_.order()) {
      count_unless_damaged(id);
    }
    std::ranges::sort(report_.damaged);
    // A damaged manifest may not say what its snapshot wrote.
    bytes_ += report_.damaged.empty() ? 0 : unaccounted;
    std::ranges::sort(report_.rewritten);
    report_.bytes_before = before.all;
    // Changes that would not save space are given up, except for making heads and tags raw.
    const std::uint64_t most = before.all - before.unlisted + statistics_.bytes_to_make_raw();
    bytes_ += static_cast<std::uint64_t>(last_share_ * static_cast<double>(unsampled_));
    report_.bytes_after = report_.rewritten.empty() ? most : std::min(bytes_, most);
    return std::move(report_);
  }

 private:
  /// The size of a page's entries in a page table and in a footer.
  static constexpr std::uint64_t kBytesAroundPage = 56;
  static constexpr std::uint64_t kBytesForLayer = 10;  ///< With its share of the list of segments.
  static constexpr std::uint64_t kUsualDepth = 30;

  /// The references that lead from a snapshot to one that has none.
  struct Chain {
    SnapshotId first = 0;
    std::uint64_t depth = 0;
  };

  /// A compaction leaves a damaged snapshot as it is, and takes no difference from it.
  void count_unless_damaged(SnapshotId id) {
    const std::uint64_t bytes_before = bytes_;
    const std::uint64_t dropped_before = report_.tensors_dropped;
    const auto damage = damage_in([&] {
      if (const Pin snapshot = plan_.pin(id)) {
        unless_removed([&] { count(*snapshot); });
      }
    });
    if (damage) {
      bytes_ = bytes_before + plan_.bytes_written_by(id);
      report_.tensors_dropped = dropped_before;
      std::erase(report_.rewritten, id);
      report_.damaged.push_back(id);
      plan_.remove(id);
    }
  }

  void count(const PinnedSnapshot& snapshot) {
    const SnapshotId id = snapshot.info().id;
    const Manifest& manifest = snapshot.manifest();
    std::vector<const TensorRecord*> records = manifest.records();
    const auto rest =
        plan_.has_ref(id) ? std::nullopt : ManifestContents::without(manifest, options_.drop);
    if (rest) {
      report_.tensors_dropped += rest->count_missing(manifest);
      records = manifest.attachments().all();
      for (const TensorRecord& record : rest->tensors) {
        records.push_back(&record);
      }
    }
    const auto is_wasteful = [&](const auto& use) {
      return statistics_.wasteful().contains(use.first);
    };
    if (rest || !plan_.is_compacted(id) ||
        std::ranges::any_of(manifest.read_segments(), is_wasteful)) {
      report_.rewritten.push_back(id);
    }
    const auto reference = plan_.pin_reference_of(id);
    const Chain below = reference ? chains_[reference->info().id] : Chain{id};
    chains_[id] = {below.first, reference ? below.depth + 1 : 0};
    if (!first_ || first_->info().id != below.first) {
      first_ = plan_.pin(below.first);
    }
    bytes_ += manifest.file().size();
    for (const TableRef& table : tables_of(records)) {
      if (tables_.add(TableKey(table))) {
        count(id, table, manifest_of(reference), manifest_of(first_));
      }
      meter_.advance(table.size());
    }
  }

  static const Manifest* manifest_of(const Pin& snapshot) {
    return snapshot ? &snapshot->manifest() : nullptr;
  }

  static const Page* base_among(const std::vector<Page>& pages, std::size_t at) {
    return at < pages.size() && !pages[at].is_zero() ? &pages[at] : nullptr;
  }

  void count(SnapshotId id, const TableRef& table, const Manifest* reference,
             const Manifest* first) {
    const std::vector<Page> pages = reader_.pages_of(table);
    const std::vector<Page> neighbours = neighbours_in(reference, table, reader_);
    const std::uint64_t depth = chains_[id].depth;
    for (std::size_t at = 0; at < pages.size(); ++at) {
      const Page& page = pages[at];
      const Page* neighbour = base_among(neighbours, at);
      const bool is_new =
          pages_.add(page.hash.low) && (neighbour == nullptr || neighbour->hash != page.hash);
      bytes_ += kBytesAroundPage + kBytesForLayer * std::min(depth, kUsualDepth);
      if (page.is_zero()) {
        continue;
      }
      if (plan_.stays_raw(id)) {
        bytes_ += round_up(table.size_of(at), raw_alignment(table.is_whole_box()));
      } else if (is_new && plan_.is_compacted(id) && !page.is_raw()) {
        bytes_ += page.layers.back().extent.size;
      } else if (is_new) {
        sample(table.size_of(at),
               [&] { return encoded_size(table, at, page, neighbour, depth, first); });
      }
    }
  }

  /// Each sampled page stands for all pages since the previous sample. Samples get ever rarer.
  void sample(std::uint64_t size, const std::function<std::uint64_t()>& encoded_size) {
    constexpr std::uint64_t kSamplesForEachDoubling = 400;
    unsampled_ += size;
    if (unsampled_ >= sampled_ / kSamplesForEachDoubling) {
      last_share_ = static_cast<double>(encoded_size()) / static_cast<double>(size);
      bytes_ += static_cast<std::uint64_t>(last_share_ * static_cast<double>(unsampled_));
      sampled_ += std::exchange(unsampled_, 0);
    }
  }

  /// Takes each layer below the page to cost as much as its own. A full chain starts again on the
  /// page of `first`.
  std::uint64_t encoded_size(const TableRef& table, std::size_t at, const Page& page,
                             const Page* neighbour, std::uint64_t depth, const Manifest* first) {
    const std::uint64_t size = table.size_of(at);
    const WordForm words = word_form_of(table.record->info.dtype);
    const ByteView plain = reader_.view(page, size);
    const auto difference_from = [&](const Page* base) {
      // Damage in another snapshot's page is not this snapshot's.
      ByteView other;
      const bool has_base =
          base != nullptr && succeeds_if_at_hand([&] { other = other_reader_.view(*base, size); });
      return has_base ? encoder_.encode_difference(other, plain, words) : std::nullopt;
    };
    auto layer = difference_from(neighbour);
    if (layer) {
      const std::uint64_t cost = chain_cost(layer->codec, layer->bytes.size(), size);
      const std::uint64_t load =
          page.layers.size() == 1 ? statistics_.cost_of_dependents(page, size) : 0;
      if (cost > kNewChain || cost + load > kFullChain) {
        layer.reset();
      } else if (depth > 1 && (depth - 1) % (kNewChain / cost) == 0) {
        layer = difference_from(base_among(neighbours_in(first, table, reader_), at));
      }
    }
    return (layer ? *layer : encoder_.encode_whole(plain, words)).bytes.size();
  }

  const OpenStore& store_;
  const CompactOptions& options_;
  CompactionPlan plan_{store_, options_.archive};
  ProgressMeter meter_{options_.progress};
  StoreStatistics statistics_{store_, plan_, meter_};
  OpenSegments files_{store_, ReadPattern::Scattered};
  PageReader reader_{files_};
  PageReader other_reader_{files_};
  PageEncoder encoder_;
  RecentSet<TableKey, TableKey::Hasher> tables_{150'000};
  RecentSet<std::uint64_t> pages_{500'000};
  std::map<SnapshotId, Chain> chains_;
  Pin first_;  ///< The first snapshot of the chain that was counted last.
  std::uint64_t bytes_ = 0;
  std::uint64_t sampled_ = 0;
  std::uint64_t unsampled_ = 0;
  double last_share_ = 1;
  CompactReport report_;
};

}  // namespace

CompactReport estimate_compaction(const OpenStore& store, const CompactOptions& options) {
  return Estimator(store, options).run();
}

}  // namespace ckptdb::engine
