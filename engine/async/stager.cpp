#include "async/stager.hpp"

#include <algorithm>

#include "codec/stream_copy.hpp"
#include "core/fail.hpp"
#include "core/word_size.hpp"
#include "write/gather.hpp"

namespace ckptdb::engine {
namespace {

void stream_page(ByteView page, std::byte* to) {
  const std::uint64_t lines = round_down(page.size(), kCacheLine);
  stream_lines(page.first(lines), to);
  std::ranges::copy(page.subspan(lines), to + lines);
  finish_streaming();
}

}  // namespace

std::optional<StagedTable> Stager::try_stage(const TableJob& job) {
  const Tensor& source = *job.target->source;
  const auto plain = plain_bytes(source);
  std::vector<Page> earlier = earlier_pages(job);
  StagedTable staged(job.paging().pages_in(job.table));
  for (std::size_t at = 0; at < staged.size(); ++at) {
    const auto [offset, size] = job.paging().page_range(job.table, at);
    if (!plain) {
      gather(source, offset, gathered_.take(size));
    }
    const ByteView bytes = plain ? plain->subspan(offset, size) : gathered_.take(size);
    if (at < earlier.size() && is_stored(job, bytes, earlier[at])) {
      staged[at].stored = std::move(earlier[at]);
    } else if (const auto copy = arena_.try_take(size)) {
      stream_page(bytes, copy.get());
      staged[at].copy = copy;
    } else {
      return std::nullopt;
    }
  }
  return staged;
}

std::vector<Page> Stager::earlier_pages(const TableJob& job) {
  std::vector<Page> pages;
  const Box* box = base_.find_box(job.target->name, *job.target->box);
  if (box != nullptr && job.table < box->tables.size()) {
    (void)damage_in([&] { pages = reader_.pages_of(*box, job.table); });
  }
  return pages;
}

/// The sample comes first, so that a page which has changed throughout costs only its copy.
bool Stager::is_stored(const TableJob& job, ByteView bytes, const Page& earlier) const {
  return sample_of(bytes, word_size(job.target->dtype)) == earlier.sample &&
         base_.can_keep(earlier) && !turns_.cover(earlier) && hash_of(bytes) == earlier.hash;
}

}  // namespace ckptdb::engine
