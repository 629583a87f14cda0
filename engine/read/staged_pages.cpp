#include "read/staged_pages.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/machine.hpp"
#include "core/workers.hpp"

namespace ckptdb::engine {

StagedPages::StagedPages(const OpenOptions& options, std::size_t jobs)
    : options_(options), limit_(private_memory_limit_of(options)), jobs_(jobs) {}

bool StagedPages::try_reserve(std::uint64_t bytes, const PageDestination& into) {
  // A GPU's state may be larger than the host can spare, so its whole pages are read again.
  constexpr std::uint64_t kMostForDevices = 128 * kMiB;
  const bool is_limited = into.is_on_device() && bytes >= into.page_size();
  return !(is_limited && reserved_ + bytes > kMostForDevices) && (reserved_ += bytes) <= limit_;
}

void StagedPages::stage(std::size_t job, const Page& page, const PageDifference* difference,
                        const PageDestination& into, PageReader& reader) {
  Staged& staged = jobs_[job].emplace_back(Staged{into});
  // A layer of the difference that is damaged may be none of the page's own.
  // A GPU gets the sum of the layers, which is of no use unless all of them have its words.
  bool is_one_sum = true;
  if (difference != nullptr && try_reserve(stored_size(*difference), into) &&
      succeeds_if_at_hand([&] {
        for (const SignedLayer& each : *difference) {
          const ByteView stored = reader.checked_bytes(each.layer.extent);
          staged.bytes.insert(staged.bytes.end(), stored.begin(), stored.end());
          is_one_sum = is_one_sum && word_size_of_change(stored) == into.word_size();
        }
      }) &&
      (is_one_sum || !into.is_on_device())) {
    staged.difference = *difference;
    return;
  }
  const ByteView bytes = reader.view(page, into.page_size());
  if (try_reserve(bytes.size(), into)) {
    staged.bytes.assign(bytes.begin(), bytes.end());
  } else {
    staged.bytes = {};
    staged.unkept = page;
  }
}

void StagedPages::write(const Staged& staged, PageReader& reader, Buffer& scratch,
                        DeviceWrites& writes) {
  const PageDestination& into = staged.into;
  if (staged.difference.empty()) {
    into.fill_from(
        staged.unkept ? reader.view(*staged.unkept, into.page_size()) : ByteView(staged.bytes),
        writes);
    return;
  }
  // Each word's sum is its own, so it does not matter what the scratch has outside the slice.
  const bool is_in_place = !into.whole().empty();
  const auto page = is_in_place ? into.whole() : scratch.take(into.page_size());
  if (into.is_on_device()) {
    std::ranges::fill(page, std::byte{0});
  } else if (!is_in_place) {
    into.copy_to(page);
  }
  ByteReader stored(staged.bytes);
  for (const SignedLayer& each : staged.difference) {
    apply_signed(each, stored.raw(each.layer.extent.size), page);
  }
  if (into.is_on_device()) {
    into.add_on_device(page, writes);
  } else if (!is_in_place) {
    into.fill_from(page, writes);
  }
}

void StagedPages::write(std::span<const std::uint64_t> job_bytes, OpenSegments& files) const {
  const Progress none;
  Workers(options_.threads, none).run(job_bytes, [&](Batch batch) {
    PageReader reader(files);
    Buffer scratch;
    DeviceWrites writes;
    for (const auto& job : std::span(jobs_).subspan(batch.first, batch.last - batch.first)) {
      for (const Staged& staged : job) {
        write(staged, reader, scratch, writes);
      }
    }
    writes.transfer.finish();
  });
}

}  // namespace ckptdb::engine
