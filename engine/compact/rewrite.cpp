#include "compact/rewrite.hpp"

#include <unordered_map>
#include <utility>

#include "compact/neighbours.hpp"
#include "core/names.hpp"
#include "core/workers.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {
namespace {

/// One step. It plans on one thread, from hashes alone, so which of two equal pages is stored never
/// depends on timing. Only the policy's work runs on all cores.
class Step {
 public:
  Step(const RewriteSettings& settings, std::optional<Lease>& lease)
      : settings_(settings), policy_(settings.policy), lease_(lease) {}

  [[nodiscard]] bool is_full() const {
    constexpr std::uint64_t kMostLayersInHand = 400'000;
    return result_.bytes_stored >= settings_.step_bytes || layers_in_hand_ >= kMostLayersInHand;
  }

  void add_job(std::span<const TableRef> tables) {
    const std::size_t first = open_.size();
    std::uint64_t bytes = 0;
    for (const TableRef& table : tables) {
      result_.tables.push_back(table);
      result_.bytes_in_all += table.size();
      about(table, [&] { bytes += try_share(table) ? 0 : open(table); });
      settings_.meter.advance();
    }
    if (policy_.has_work(std::span(open_).subspan(first))) {
      jobs_.push_back({first, open_.size()});
      job_bytes_.push_back(bytes);
      result_.bytes_stored += bytes;
    }
  }

  RewriteStep run() {
    run_jobs();
    for (const auto& [from, to] : equal_pages_) {
      open_[to.table].pages[to.page] = open_[from.table].pages[from.page];
    }
    write_tables();
    if (result_.bytes_written > 0) {
      sync_folder(settings_.destination.layout.segments());
    }
    for (const auto& [table, known] : shared_tables_) {
      replace(table, known);
    }
    for (const auto& [from, to] : equal_tables_) {
      replace(to, from.listed());
    }
    return std::move(result_);
  }

 private:
  struct Place {
    std::size_t table;
    std::size_t page;
  };

  template <typename Work>
  static void about(const TableRef& table, const Work& work) {
    with_context([&] { return quote_node(table.record->info.name); }, work);
  }

  bool try_share(const TableRef& table) {
    constexpr std::uint64_t kLayersForTable = 12;  // As much memory as its records here take.
    layers_in_hand_ += kLayersForTable;
    const TableKey key(table);
    if (auto known = settings_.known.find(key)) {
      shared_tables_.emplace_back(table, std::move(*known));
      return true;
    }
    const auto [first, is_first] = first_tables_.try_emplace(key, table);
    if (!is_first) {
      equal_tables_.emplace_back(first->second, table);
    }
    return !is_first;
  }

  /// Returns the size of its own pages.
  std::uint64_t open(const TableRef& of) {
    OpenTable& table = open_.emplace_back(OpenTable{of, source_.pages_of(of)});
    if (settings_.reference != nullptr) {
      succeeds_undamaged(
          [&] { table.neighbours = neighbours_in(*settings_.reference, of, destination_); });
    }
    for (Page& neighbour : table.neighbours) {
      neighbour = settings_.known.is_damaged(neighbour) ? Page() : std::move(neighbour);
      layers_in_hand_ += 2 * neighbour.layers.size();
    }
    std::uint64_t bytes = 0;
    for (std::size_t at = 0; at < table.pages.size(); ++at) {
      layers_in_hand_ += 4 + table.pages[at].layers.size();
      if (!table.pages[at].is_zero() && !(policy_.shares_single_pages() && try_share(table, at))) {
        table.own.push_back(at);
        bytes += of.size_of(at);
      }
    }
    return bytes;
  }

  bool try_share(OpenTable& table, std::size_t at) {
    Page& page = table.pages[at];
    const Page* neighbour = table.neighbour_of(at);
    auto known = neighbour != nullptr && neighbour->hash == page.hash
                     ? *neighbour
                     : settings_.known.find(page.hash);
    if (known) {
      page = std::move(*known);
      return true;
    }
    const Place here{open_.size() - 1, at};
    const auto [first, is_first] = first_pages_.try_emplace(page.hash, here);
    if (!is_first) {
      equal_pages_.emplace_back(first->second, here);
    }
    return !is_first;
  }

  void run_jobs() {
    const Progress progress = settings_.meter.part(result_.bytes_in_all / settings_.meter_parts);
    if (jobs_.empty()) {
      return;
    }
    Lanes lanes(lease());
    Workers workers(settings_.destination.options.threads, progress);
    workers.run(job_bytes_, [&](Batch batch) {
      Workbench bench(source_files_, destination_files_, lanes);
      for (std::size_t at = batch.first; at < batch.last; ++at) {
        const auto job =
            std::span(open_).subspan(jobs_[at].first, jobs_[at].last - jobs_[at].first);
        bench.begin_job();
        about(job.front().of, [&] { policy_.store(job, bench); });
        workers.finished(job_bytes_[at]);
      }
    });
    finish(lanes);
  }

  /// Into a segment of their own. When a base moves, every table that leads to it is replaced, and
  /// among pages that would leave waste which only moving those pages could clear.
  void write_tables() {
    std::optional<Lanes> lanes;
    for (OpenTable& table : open_) {
      const StoredTable* before = table.of.stored();
      if (before == nullptr) {
        replace(table.of, std::move(table.pages[0]));
        continue;
      }
      const Bytes bytes = encode_page_table(table.pages);
      if (hash_of(bytes) != before->checksum || !policy_.may_keep(before->extent)) {
        const auto lane = (lanes ? *lanes : lanes.emplace(lease())).borrow();
        const auto stored = lane->segment().append(kPageTableContent, bytes, 1);
        replace(table.of, StoredTable{stored.extent, stored.checksum, before->digest});
      }
    }
    if (lanes) {
      finish(*lanes);
    }
  }

  void replace(const TableRef& table, PageTable with) {
    if (table.listed() != with) {
      // Every table here is one of the ManifestContents, which are not const.
      const_cast<PageTable&>(table.listed()) = std::move(with);
      result_.changed.push_back(table);
    }
  }

  Lease& lease() { return lease_ ? *lease_ : lease_.emplace(settings_.destination); }

  void finish(Lanes& lanes) {
    for (const auto& segment : lanes.finish_files()) {
      result_.bytes_written += segment.second;
    }
  }

  const RewriteSettings& settings_;
  const Policy& policy_;
  std::optional<Lease>& lease_;
  OpenSegments source_files_{settings_.source, OpenSegments::Pattern::Sequential};
  OpenSegments destination_files_{settings_.destination, OpenSegments::Pattern::Sequential};
  PageReader source_{source_files_};
  PageReader destination_{destination_files_};

  std::vector<OpenTable> open_;
  std::vector<Batch> jobs_;  ///< Of `open_`.
  std::vector<std::uint64_t> job_bytes_;
  std::vector<std::pair<TableRef, PageTable>> shared_tables_;
  std::unordered_map<TableKey, TableRef, TableKey::Hasher> first_tables_;
  std::vector<std::pair<TableRef, TableRef>> equal_tables_;
  std::unordered_map<Hash, Place, Hash::Hasher> first_pages_;
  std::vector<std::pair<Place, Place>> equal_pages_;
  std::uint64_t layers_in_hand_ = 0;  ///< A measure of its memory.
  RewriteStep result_;
};

}  // namespace

Rewrite::Rewrite(ManifestContents& contents, const RewriteSettings& settings)
    : settings_(settings) {
  const auto records = contents.in_stored_order();
  tables_ = tables_of(std::vector<const TensorRecord*>(records.begin(), records.end()));
}

RewriteStep Rewrite::step(std::optional<Lease>& lease) {
  Step step(settings_, lease);
  while (!is_done()) {
    const auto job =
        first_job(std::span(tables_).subspan(next_), settings_.policy.tables_in_a_job());
    step.add_job(job);
    next_ += job.size();
    if (step.is_full()) {
      break;
    }
  }
  return step.run();
}

}  // namespace ckptdb::engine
