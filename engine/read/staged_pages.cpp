#include "read/staged_pages.hpp"

#include <utility>

#include "core/fail.hpp"
#include "core/machine.hpp"
#include "core/workers.hpp"

namespace ckptdb::engine {

StagedPages::StagedPages(const OpenOptions& options, std::size_t jobs)
    : options_(options), limit_(private_memory_limit_of(options)), jobs_(jobs) {}

bool StagedPages::try_reserve(std::uint64_t bytes) { return (reserved_ += bytes) <= limit_; }

void StagedPages::stage(std::size_t job, const Page& page, const PageDifference* difference,
                        const PageDestination& into, PageReader& reader) {
  Staged& staged = jobs_[job].emplace_back(Staged{into});
  // A layer of the difference that is damaged may be none of the page's own.
  if (difference != nullptr && try_reserve(stored_size(*difference)) && succeeds_if_at_hand([&] {
        for (const SignedLayer& each : *difference) {
          const ByteView stored = reader.checked_bytes(each.layer.extent);
          staged.bytes.insert(staged.bytes.end(), stored.begin(), stored.end());
        }
      })) {
    staged.difference = *difference;
    return;
  }
  const ByteView bytes = reader.view(page, into.page_size());
  if (try_reserve(bytes.size())) {
    staged.bytes.assign(bytes.begin(), bytes.end());
  } else {
    staged.unkept = page;
  }
}

void StagedPages::write(const Staged& staged, PageReader& reader, Buffer& scratch) {
  const PageDestination& into = staged.into;
  if (staged.difference.empty()) {
    into.fill_from(staged.unkept ? reader.view(*staged.unkept, into.page_size())
                                 : ByteView(staged.bytes));
    return;
  }
  // Each word's sum is its own, so it does not matter what the scratch has outside the slice.
  const bool is_in_place = !into.whole().empty();
  const auto page = is_in_place ? into.whole() : scratch.take(into.page_size());
  if (!is_in_place) {
    into.copy_to(page);
  }
  ByteReader stored(staged.bytes);
  for (const SignedLayer& each : staged.difference) {
    apply_signed(each, stored.raw(each.layer.extent.size), page);
  }
  if (!is_in_place) {
    into.fill_from(page);
  }
}

void StagedPages::write(std::span<const std::uint64_t> job_bytes, OpenSegments& files) const {
  const Progress none;
  Workers(options_.threads, none).run(job_bytes, [&](Batch batch) {
    PageReader reader(files);
    Buffer scratch;
    for (const auto& job : std::span(jobs_).subspan(batch.first, batch.last - batch.first)) {
      for (const Staged& staged : job) {
        write(staged, reader, scratch);
      }
    }
  });
}

}  // namespace ckptdb::engine
