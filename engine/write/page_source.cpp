#include "write/page_source.hpp"

#include <algorithm>

#include "device/gather.hpp"

namespace ckptdb::engine {

void add_jobs(std::vector<TableJob>& jobs, const TensorRecord& record, Box& box,
              PageSource& source) {
  for (std::uint64_t table = 0; table < box.tables.size(); ++table) {
    jobs.push_back({{&record, &box, table}, &box.tables[table], &source});
  }
}

void OpenTable::add_page(ByteView page, std::span<const PageDigest> digests) {
  pages.push_back({.hash = hash_of(page), .sample = sample_of(page, words().size)});
  bytes.push_back(page);
  if (!digests.empty()) {
    check_arrived(*this, pages.back().hash, digests[pages.size() - 1].hash);
  }
  if (once_hashed) {
    once_hashed(*this, pages.size() - 1);
  }
}

void OpenTable::add_page(Page page) {
  pages.push_back(std::move(page));
  bytes.emplace_back();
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
  const auto digests =
      digests_ != nullptr ? digests_of(table, *digests_) : std::span<const PageDigest>();
  if (device_of(tensor_) != nullptr) {
    for (const auto& [hash, sample] : digests) {
      table.add_page(Page{.hash = hash, .sample = sample});
    }
    return;
  }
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
    table.add_page(rest.first(table.size_of(table.pages.size())), digests);
  }
}

void TensorSource::prefetch(OpenTable& table, SourceContext& context) {
  if (device_of(tensor_) == nullptr || table.unshared.empty()) {
    return;
  }
  const Paging& paging = table.box->paging;
  const DeviceTensor on_device(tensor_);
  const auto room = context.scratch(table.size());
  DeviceTransfer transfer;
  for (const std::size_t at : table.unshared) {
    if (!table.is_all_zero(at)) {
      const auto bytes = room.subspan(at * paging.page_size, table.size_of(at));
      transfer.download(on_device, paging.page_range(table.table, at).offset, bytes);
      table.bytes[at] = bytes;
    }
  }
  transfer.finish();
  for (const std::size_t at : table.unshared) {
    if (!table.bytes[at].empty()) {
      check_arrived(table, hash_of(table.bytes[at]), table.pages[at].hash);
    }
  }
}

}  // namespace ckptdb::engine
