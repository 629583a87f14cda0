#include "write/table_writer.hpp"

#include <algorithm>

#include "write/page_encoder.hpp"

namespace ckptdb::engine {

std::span<const PageChange> TableJob::changes() const {
  const auto all = target->edit->changes;
  return all.empty() ? all
                     : all.subspan(table * paging().pages_per_table, paging().pages_in(table));
}

std::uint64_t TableJob::cost() const {
  constexpr std::uint64_t kCostOfTable = 16 * kKiB;
  if (target->edit == nullptr) {
    return range().size;
  }
  const auto untouched =
      static_cast<std::uint64_t>(std::ranges::count(changes(), PageChange::None));
  return std::min(range().size, kCostOfTable + (changes().size() - untouched) * paging().page_size);
}

NewPage TableJob::describe(ByteView bytes, const Hash& hash) const {
  const WordForm words = word_form_of(target->dtype);
  return {target->name,
          words,
          paging().page_count() == 1,
          bytes,
          {.hash = hash, .sample = sample_of(bytes, words.size)}};
}

std::uint64_t TableJob::room_for_patch(const ParentPages& base, const Page& earlier,
                                       std::uint64_t page) const {
  if (!base.allows_patches() || !base.can_keep(earlier)) {
    return 0;
  }
  return engine::room_for_patch(earlier, paging().page_range(table, page).size, target->name,
                                table * paging().pages_per_table + page);
}

}  // namespace ckptdb::engine
