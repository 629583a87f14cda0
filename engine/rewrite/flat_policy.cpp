#include "rewrite/flat_policy.hpp"

namespace ckptdb::engine {

bool FlatPolicy::has_work(std::span<const OpenTable> job) const {
  const Extent* last = nullptr;
  std::uint64_t last_end_in_box = 0;
  for (const OpenTable& table : job) {
    for (const std::size_t at : table.own) {
      const Extent& extent = table.pages[at].layers[0].extent;
      const ByteRange range = table.of.box->paging.page_range(table.of.table, at);
      const bool is_apart = last != nullptr && last_end_in_box == range.offset &&
                            (last->segment != extent.segment || last->end() != extent.offset);
      if (!table.pages[at].is_raw() || !may_keep(extent) || is_apart ||
          extent.offset % raw_alignment(table.of.is_whole_box()) != 0) {
        return true;
      }
      last = &extent;
      last_end_in_box = range.end();
    }
  }
  return false;
}

void FlatPolicy::store(std::span<OpenTable> job, Workbench& bench) const {
  for (OpenTable& table : job) {
    bench.source().read_ahead(table.own_layers());
    for (const std::size_t at : table.own) {
      const ByteView plain = bench.source().view(table.pages[at], table.of.size_of(at));
      table.pages[at].layers = {bench.append(table, Codec::Raw, plain)};
    }
  }
}

}  // namespace ckptdb::engine
