#include "edit/edited_tensor.hpp"

#include <algorithm>
#include <functional>
#include <optional>

#include "ckptdb/limits.hpp"
#include "core/fail.hpp"
#include "core/shape.hpp"
#include "core/workers.hpp"
#include "read/mapping.hpp"
#include "write/page_encoder.hpp"

namespace ckptdb::engine {
namespace {

bool is_change(PageChange change) { return change != PageChange::None; }

Box without_tables(Box box) {
  box.tables.clear();
  return box;
}

Box new_box(DType dtype, const Shape& shape) {
  if (byte_size(dtype, shape) > limits::kEditedTensorBytes) {
    fail(ErrorCode::InvalidArgument, "{} is past the limit of {} bytes for a tensor in an edit",
         describe_type(dtype, shape), limits::kEditedTensorBytes);
  }
  return without_tables(make_box(dtype, Shape(shape.size()), shape));
}

Box box_for(const TensorRecord& holder) {
  Box whole = new_box(holder.info.dtype, holder.info.shape);
  return holder.boxes.size() == 1 ? without_tables(holder.boxes[0]) : std::move(whole);
}

}  // namespace

EditedTensor::EditedTensor(DType dtype, const Shape& shape) : box_(new_box(dtype, shape)) {
  allocate();
  for (std::uint64_t page = 0; page < pages_.size(); ++page) {
    pages_[page].committed = hash_of_zeros(range_of(page).size);
  }
}

EditedTensor::EditedTensor(const Pin& snapshot, const TensorRecord& holder)
    : box_(box_for(holder)) {
  allocate();
  PageMapper mapper(*snapshot);
  std::vector<bool> is_mapped(pages_.size());
  if (composite_ && holder.boxes.size() == 1) {
    std::vector<PlacedPage> stored;
    with_context([&] { return snapshot->describe(holder.info.name); },
                 [&] { stored = mapper.pages_of(holder.boxes[0]); });
    // Even single pages are mapped, because an edit is shorter of private memory than of time.
    is_mapped = mapper.map_runs(holder.info.name, *composite_, stored, 0);
    for (std::uint64_t page = 0; page < pages_.size(); ++page) {
      pages_[page] = {.committed = stored[page].page.hash, .pin = snapshot};
    }
    mapper.finish({});
  } else {
    mapper.copy(holder, bytes_);
    mapper.finish({});
    for (std::uint64_t page = 0; page < pages_.size(); ++page) {
      const auto [offset, size] = range_of(page);
      pages_[page].committed = hash_of(bytes_.subspan(offset, size));
    }
  }
  if (composite_ && !std::ranges::all_of(is_mapped, std::identity())) {
    note_copies(is_mapped, snapshot->store().layout.catalog());
  }
}

/// Notes the bytes that had to be copied in, which are private from the start and are no change.
void EditedTensor::note_copies(const std::vector<bool>& is_mapped, const Path& sample) {
  const auto page_map = PageMap::try_open(sample);
  for (std::uint64_t page = 0; page < pages_.size(); ++page) {
    if (!is_mapped[page]) {
      const auto [offset, size] = range_of(page);
      const auto copies =
          page_map ? page_map->copies_in(bytes_.subspan(offset, size)) : std::nullopt;
      pages_[page].committed_copies = copies ? measure(page, *copies) : Copies{.bytes = size};
    }
  }
}

void EditedTensor::allocate() {
  const Paging& paging = box_.paging;
  composite_ = paging.page_count() > 1 ? CompositeRegion::try_reserve(paging.bytes) : nullptr;
  if (composite_) {
    bytes_ = composite_->bytes();
  } else {
    copy_ = allocate_tensor(paging.bytes);
    bytes_ = {copy_.get(), paging.bytes};
    std::ranges::fill(bytes_, std::byte{0});
  }
  pages_.resize(paging.page_count());
  changes_.resize(paging.page_count());
  hashes_.resize(paging.page_count());
}

ByteRange EditedTensor::range_of(std::uint64_t page) const {
  return box_.paging.page_range(0, page);
}

EditedTensor::Copies EditedTensor::measure(std::uint64_t page,
                                           std::span<const ByteView> copies) const {
  const ByteView whole = bytes_.subspan(range_of(page).offset, range_of(page).size);
  const auto end_of = [](ByteView bytes) { return bytes.data() + bytes.size(); };
  ByteWriter record;
  std::uint64_t bytes = 0;
  for (auto copy = std::ranges::upper_bound(copies, whole.data(), {}, end_of);
       copy != copies.end() && copy->data() < end_of(whole); ++copy) {
    const ByteView part(std::max(copy->data(), whole.data()),
                        std::min(end_of(*copy), end_of(whole)));
    record.fixed(part.data() - whole.data());
    record.fixed(hash_of(part));
    bytes += part.size();
  }
  return {bytes, bytes > 0 ? hash_of(record.bytes()) : Hash()};
}

void EditedTensor::find_changes(std::uint64_t table, const PageMap* page_map) {
  const Paging& paging = box_.paging;
  const ByteRange range = paging.table_range(table);
  const auto copies = page_map != nullptr && composite_
                          ? page_map->copies_in(bytes_.subspan(range.offset, range.size))
                          : std::nullopt;
  const std::uint64_t first = table * paging.pages_per_table;
  for (std::uint64_t page = first; page < first + paging.pages_in(table); ++page) {
    const auto [offset, size] = range_of(page);
    PageState& state = pages_[page];
    state.copies = copies ? measure(page, *copies) : state.committed_copies;
    // A page stays a copy once written, so only its fingerprint tells of a later write.
    const bool may_differ = !copies || state.copies != state.committed_copies;
    hashes_[page] = may_differ ? hash_of(bytes_.subspan(offset, size)) : state.committed;
    changes_[page] = hashes_[page] == state.committed ? PageChange::None : PageChange::Written;
    if (!copies && changes_[page] == PageChange::Written) {
      state.copies = {.bytes = size};
    }
  }
}

std::span<const PageChange> EditedTensor::changes_in(std::uint64_t table) const {
  const auto changes =
      std::span(changes_).subspan(table * box_.paging.pages_per_table, box_.paging.pages_in(table));
  return changes.first(std::ranges::any_of(changes, is_change) ? changes.size() : 0);
}

bool EditedTensor::has_changes() const { return std::ranges::any_of(changes_, is_change); }

std::uint64_t EditedTensor::private_bytes(std::uint64_t first, std::uint64_t last) const {
  std::uint64_t bytes = 0;
  for (std::uint64_t page = first; page < last && composite_; ++page) {
    bytes += pages_[page].copies.bytes;
  }
  return bytes;
}

void EditedTensor::flatten(std::uint64_t first, std::uint64_t last) {
  std::ranges::fill(std::span(changes_).subspan(first, last - first), PageChange::Flatten);
}

void EditedTensor::rebase(const Pin& parent, const Box* origin, const Pin& snapshot,
                          const Box& stored) {
  for (std::uint64_t page = 0; page < pages_.size(); ++page) {
    pages_[page].committed = hashes_[page];
    pages_[page].committed_copies = pages_[page].copies;
  }
  OpenSegments files(*snapshot, ReadPattern::Scattered);
  try {
    for (std::uint64_t table = 0; table < stored.tables.size() && composite_; ++table) {
      rebase_table(table, origin, stored, files, parent, snapshot);
    }
  } catch (const Error&) {
    return;
  }
}

void EditedTensor::rebase_table(std::uint64_t table, const Box* origin, const Box& stored,
                                OpenSegments& files, const Pin& parent, const Pin& snapshot) {
  const auto states =
      std::span(pages_).subspan(table * box_.paging.pages_per_table, box_.paging.pages_in(table));
  std::vector<PlacedPage> now;
  std::vector<Page> before;
  if (origin == nullptr || origin->tables[table] != stored.tables[table]) {
    PageReader reader(files);
    place_pages(reader, stored, table, now);
    before = origin != nullptr ? reader.pages_of(*origin, table) : std::vector<Page>(now.size());
  }
  std::vector<PlacedPage> plain;
  for (std::size_t at = 0; at < states.size(); ++at) {
    const bool has_same_base =
        now.empty() || std::ranges::equal(now[at].page.below_patches(), before[at].below_patches());
    if (has_same_base && states[at].pin == parent) {
      states[at].pin = snapshot;
    }
    if (!now.empty() && now[at].page.patches().empty() &&
        (!has_same_base || states[at].copies.bytes > 0)) {
      plain.push_back(std::move(now[at]));
    }
  }
  remap(plain, files, snapshot);
}

void EditedTensor::remap(Run pages, OpenSegments& files, const Pin& snapshot) {
  while (!pages.empty()) {
    const Run run = first_run(pages);
    pages = pages.subspan(run.size());
    const ByteRange range = run[0].range;
    const auto base = raw_base(run);
    const auto file = base ? files.open_to_map(base->segment) : nullptr;
    if (file ? !composite_->try_map(range.offset, *file, base->offset, base->size)
             : !run[0].page.is_zero() || !composite_->try_clear(range.offset, range.size)) {
      continue;
    }
    for (const PlacedPage& each : run) {
      pages_[each.range.offset / box_.paging.page_size] = {.committed = each.page.hash,
                                                           .pin = snapshot};
    }
  }
}

void find_changes(const StoreFolder& store, std::span<EditedTensor* const> tensors,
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
      jobs[at].first->find_changes(jobs[at].second, page_map ? &*page_map : nullptr);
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
