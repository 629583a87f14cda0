#include "rewrite/census.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "io/folder.hpp"
#include "rewrite/contents.hpp"
#include "rewrite/flat_policy.hpp"

namespace ckptdb::engine {

struct Census::Tally {
  /// Every lower layer is some other page's top one, or else is about to be replaced.
  void expect_to_stay(const TableOf& table, std::span<const Page> pages) {
    if (table.stored() != nullptr) {
      staying.add(table.stored()->extent);
    }
    for (const Page& page : pages) {
      if (!page.is_zero()) {
        staying.add(page.layers.back().extent);
      }
    }
  }

  /// Of a new head or tag, what lies flat already.
  void count_flat(std::span<const TableOf> tables) {
    const std::set<SegmentId> none;
    const FlatPolicy flat(none);
    while (!tables.empty()) {
      std::vector<OpenTable> job;
      for (const TableOf& of : first_job(tables, flat.tables_in_a_job())) {
        OpenTable& table = job.emplace_back(OpenTable{of, reader.pages_of(of)});
        for (std::size_t at = 0; at < table.pages.size(); ++at) {
          if (!table.pages[at].is_zero()) {
            table.own.push_back(at);
          }
        }
      }
      tables = tables.subspan(job.size());
      for (const OpenTable& table : flat.has_work(job) ? std::span<OpenTable>() : job) {
        expect_to_stay(table.of, table.pages);
      }
    }
  }

  /// One whose footer is damaged is as well left behind.
  [[nodiscard]] bool is_wasteful(const Layout& layout, SegmentId segment) const {
    constexpr std::uint64_t kToleratedShare = 32;
    const auto file = File::try_open(layout.segment(segment), File::Access::Read);
    std::uint64_t waste = 0;
    return file && (!succeeds_undamaged([&] {
             waste = staying.bytes_lacking(segment, read_segment_footer(*file, segment));
           }) || waste > file->size() / kToleratedShare);
  }

  SegmentFiles files;
  PageReader reader{files};
  ExtentSet staying{};
  Recent<Hash, Hash::Hasher> settled_tables{250'000};
};

Census::Census(const StoreFolder& store, Lineup& lineup, Meter& meter) {
  Tally tally{{store, SegmentFiles::Pattern::Scattered}};
  for (const SnapshotId id : lineup.order()) {
    succeeds_undamaged([&] {
      const auto snapshot = lineup.pin(id);
      if (!snapshot) {
        return;
      }
      logical_bytes_ += engine::logical_bytes(snapshot->manifest());
      const auto tables = tables_of(snapshot->manifest().records());
      const bool is_settled = lineup.is_settled(id);
      if (lineup.is_flat(id) && !is_settled) {
        tally.count_flat(tables);
      } else if (lineup.was_ever_compacted(id)) {
        for (const TableOf& table : tables) {
          count_compacted(table, is_settled, tally);
        }
      }
    });
    meter.advance();
  }
  for (const std::string& name : list_folder(store.layout.segments())) {
    const auto segment = parse_segment_name(name);
    if (segment && tally.staying.has_any_of(*segment) &&
        tally.is_wasteful(store.layout, *segment)) {
      wasteful_.insert(*segment);
    }
  }
}

void Census::count_compacted(const TableOf& table, bool is_settled, Tally& tally) {
  const StoredTable* stored = table.stored();
  if (is_settled && stored != nullptr &&
      !tally.settled_tables.add(hash_of(std::as_bytes(std::span(stored, 1))))) {
    return;
  }
  const std::vector<Page> pages = tally.reader.pages_of(table);
  if (is_settled) {
    tally.expect_to_stay(table, pages);
  }
  for (std::size_t at = 0; at < pages.size(); ++at) {
    if (pages[at].layers.size() > 1) {
      note_chain(pages[at], table.size_of(at));
    }
  }
}

void Census::note_chain(const Page& page, std::uint64_t page_size) {
  constexpr std::size_t kMostAreas = 200'000;
  std::uint64_t& longest = longest_chains_[area_of(page)];
  longest = std::max(longest, chain_cost(page, page_size));
  for (; longest_chains_.size() > kMostAreas && area_size_ < 1024 * kMiB; area_size_ *= 2) {
    for (const auto& [area, cost] : std::exchange(longest_chains_, {})) {
      std::uint64_t& merged = longest_chains_[{area.first, area.second / 2}];
      merged = std::max(merged, cost);
    }
  }
}

std::uint64_t Census::load_on(const Page& page, std::uint64_t page_size) const {
  const auto longest = longest_chains_.find(area_of(page));
  return longest == longest_chains_.end()
             ? 0
             : longest->second - std::min(longest->second, chain_cost(page, page_size));
}

}  // namespace ckptdb::engine
