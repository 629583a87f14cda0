#include "edit/survey.hpp"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/workers.hpp"
#include "write/chains.hpp"

namespace ckptdb::engine {

void survey_tensors(const StoreFolder& store, std::span<EditedTensor* const> tensors,
                    const Progress& progress) {
  std::vector<std::pair<EditedTensor*, std::uint64_t>> jobs;
  std::vector<std::uint64_t> job_bytes;
  bool has_mappings = false;
  for (EditedTensor* tensor : tensors) {
    const Paging& paging = tensor->box().paging;
    has_mappings = has_mappings || paging.page_count() > 1;
    for (std::uint64_t table = 0; table < paging.table_count(); ++table) {
      jobs.emplace_back(tensor, table);
      job_bytes.push_back(paging.table_range(table).size);
    }
  }
  const auto page_map = has_mappings ? PageMap::try_open(store.layout.catalog()) : std::nullopt;
  Workers workers(store.options.threads, progress);
  workers.run(job_bytes, [&](Batch batch) {
    for (std::size_t at = batch.first; at < batch.last; ++at) {
      jobs[at].first->survey(jobs[at].second, page_map ? &*page_map : nullptr);
      workers.finished(job_bytes[at]);
    }
  });
}

void flatten_dirtiest(std::span<EditedTensor* const> tensors, std::uint64_t budget) {
  // Each extent may end up as a mapping of its own.
  constexpr std::uint64_t kMostExtents = 4096;
  struct Candidate {
    double dirtiness;
    std::uint64_t private_bytes;
    EditedTensor* tensor;
    std::uint64_t first;
    std::uint64_t last;
  };
  std::vector<Candidate> candidates;
  std::uint64_t held = 0;
  for (EditedTensor* tensor : tensors) {
    const std::uint64_t pages = tensor->box().paging.page_count();
    const std::uint64_t length = round_up(divide_up(pages, kMostExtents), kPagesRewrittenTogether);
    for (std::uint64_t first = 0; first < pages; first += length) {
      const std::uint64_t last = std::min(pages, first + length);
      const std::uint64_t bytes = tensor->private_bytes(first, last);
      const double dirtiness = static_cast<double>(bytes) / static_cast<double>(last - first);
      candidates.push_back({dirtiness, bytes, tensor, first, last});
      held += bytes;
    }
  }
  std::ranges::stable_sort(candidates, std::greater<>(), &Candidate::dirtiness);
  for (auto next = candidates.begin(); held > budget; ++next) {
    next->tensor->flatten(next->first, next->last);
    held -= next->private_bytes;
  }
}

}  // namespace ckptdb::engine
