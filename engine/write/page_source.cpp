#include "write/page_source.hpp"

#include <algorithm>

#include "core/strided_copy.hpp"

namespace ckptdb::engine {

void add_jobs(std::vector<TableJob>& jobs, const TensorRecord& record, Box& box,
              PageSource& source) {
  for (std::uint64_t table = 0; table < box.tables.size(); ++table) {
    jobs.push_back({{&record, &box, table}, &box.tables[table], &source});
  }
}

void OpenTable::add_page(ByteView page) {
  pages.push_back({.hash = hash_of(page), .sample = sample_of(page, words().size)});
  bytes.push_back(page);
  if (once_hashed) {
    once_hashed(*this, pages.size() - 1);
  }
}

const Page* OpenTable::neighbour_of(std::size_t at) const {
  return at < neighbours.size() && std::ranges::count(unusable, at) == 0 ? &neighbours[at]
                                                                         : nullptr;
}

bool OpenTable::is_all_zero(std::size_t at) const {
  return pages[at].sample == Sample{} && pages[at].hash == hash_of_zeros(size_of(at));
}

ByteView PageSource::fetch(const OpenTable& table, std::size_t at, SourceContext& context) {
  return context.reader.view(table.pages[at], table.size_of(at));
}

void TensorSource::describe(OpenTable& table, SourceContext& context) {
  const auto [offset, size] = table.box->paging.table_range(table.table);
  ByteView rest;
  if (const auto plain = plain_bytes(tensor_)) {
    rest = plain->subspan(offset, size);
  } else {
    const auto gathered = context.scratch(size);
    gather(tensor_, offset, gathered);
    rest = gathered;
  }
  for (; !rest.empty(); rest = rest.subspan(table.bytes.back().size())) {
    table.add_page(rest.first(table.size_of(table.pages.size())));
  }
}

}  // namespace ckptdb::engine
