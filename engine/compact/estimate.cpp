#include <algorithm>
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
  Estimator(const StoreFolder& store, const CompactOptions& options)
      : store_(store), options_(options) {}

  CompactReport run() {
    const FileBytes before = measure_files(store_);
    meter_.expect(statistics_.logical_bytes());
    for (const SnapshotId id : plan_.order()) {
      if (const auto snapshot = plan_.pin(id)) {
        with_context([&] { return fmt::format("snapshot {}", id); }, [&] { count(*snapshot); });
      }
    }
    std::ranges::sort(report_.rewritten);
    report_.bytes_before = before.all;
    report_.bytes_after =
        report_.rewritten.empty()
            ? before.all - before.unlisted
            : bytes_ + static_cast<std::uint64_t>(last_share_ * static_cast<double>(unsampled_));
    return std::move(report_);
  }

 private:
  /// The size of a page's entries in a page table and in a footer.
  static constexpr std::uint64_t kBytesAroundPage = 56;
  static constexpr std::uint64_t kBytesForLayer = 10;  ///< With its share of the list of segments.
  static constexpr std::uint64_t kUsualDepth = 30;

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
    depths_[id] = reference ? depths_[reference->info().id] + 1 : 0;
    bytes_ += manifest.file().size();
    for (const TableRef& table : tables_of(records)) {
      if (tables_.add(TableKey(table))) {
        count(id, table, reference.get());
      }
      meter_.advance(table.size());
    }
  }

  void count(SnapshotId id, const TableRef& table, const PinnedSnapshot* reference) {
    const std::vector<Page> pages = reader_.pages_of(table);
    const auto other =
        reference != nullptr ? same_place_in(reference->manifest(), table) : std::nullopt;
    const auto neighbours = other ? read_neighbours(table, *other, reader_) : std::vector<Page>();
    for (std::size_t at = 0; at < pages.size(); ++at) {
      const Page& page = pages[at];
      const Page* neighbour =
          at < neighbours.size() && !neighbours[at].is_zero() ? &neighbours[at] : nullptr;
      const bool is_new =
          pages_.add(page.hash.low) && (neighbour == nullptr || neighbour->hash != page.hash);
      bytes_ += kBytesAroundPage + kBytesForLayer * std::min(depths_[id], kUsualDepth);
      if (page.is_zero()) {
        continue;
      }
      if (plan_.stays_raw(id)) {
        bytes_ += round_up(table.size_of(at), raw_alignment(table.is_whole_box()));
      } else if (is_new && plan_.is_compacted(id) && !page.is_raw()) {
        bytes_ += page.layers.back().extent.size;
      } else if (is_new) {
        sample(page, neighbour, table, table.size_of(at), depths_[id]);
      }
    }
  }

  /// Each sampled page stands for all pages since the previous sample. Samples get ever rarer.
  void sample(const Page& page, const Page* neighbour, const TableRef& table, std::uint64_t size,
              std::uint64_t depth) {
    constexpr std::uint64_t kSamplesForEachDoubling = 400;
    unsampled_ += size;
    if (unsampled_ < sampled_ / kSamplesForEachDoubling) {
      return;
    }
    const WordForm words = word_form_of(table.record->info.dtype);
    const ByteView plain = reader_.view(page, size);
    std::uint64_t stored = encoder_.encode_whole(plain, words).bytes.size();
    const auto layer =
        neighbour != nullptr
            ? encoder_.encode_difference(other_reader_.view(*neighbour, size), plain, words)
            : std::nullopt;
    if (layer) {
      const std::uint64_t cost = chain_cost(layer->codec, layer->bytes.size(), size);
      const std::uint64_t load =
          page.layers.size() == 1 ? statistics_.cost_of_dependents(page, size) : 0;
      const bool starts_chain = depth % (kNewChain / cost + 1) == 0 || cost + load > kFullChain;
      stored = starts_chain ? stored : layer->bytes.size();
    }
    last_share_ = static_cast<double>(stored) / static_cast<double>(size);
    bytes_ += static_cast<std::uint64_t>(last_share_ * static_cast<double>(unsampled_));
    sampled_ += std::exchange(unsampled_, 0);
  }

  const StoreFolder& store_;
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
  std::map<SnapshotId, std::uint64_t> depths_;  ///< The length of each chain of references.
  std::uint64_t bytes_ = 0;
  std::uint64_t sampled_ = 0;
  std::uint64_t unsampled_ = 0;
  double last_share_ = 1;
  CompactReport report_;
};

}  // namespace

CompactReport estimate_compaction(const StoreFolder& store, const CompactOptions& options) {
  return Estimator(store, options).run();
}

}  // namespace ckptdb::engine
