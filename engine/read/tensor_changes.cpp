#include "read/tensor_changes.hpp"

#include <algorithm>
#include <atomic>
#include <deque>
#include <numeric>
#include <utility>

#include "codec/changes.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/shape.hpp"
#include "core/word_size.hpp"
#include "core/workers.hpp"
#include "read/diff.hpp"
#include "read/read_plan.hpp"

namespace ckptdb::engine {
namespace {

struct ChangedItems {
  std::vector<std::uint64_t> indices{};
  Bytes values{};
};

/// The position in the whole tensor of the item that is at `index` in `box`.
std::uint64_t index_in_tensor(std::uint64_t index, const Box& box, const Shape& shape) {
  std::uint64_t position = 0;
  std::uint64_t stride = 1;
  for (std::size_t dim = shape.size(); dim-- > 0; index /= box.shape[dim], stride *= shape[dim]) {
    position += (box.offset[dim] + index % box.shape[dim]) * stride;
  }
  return position;
}

/// The items of boxes that lie side by side come box by box.
ChangedItems in_rising_order(const ChangedItems& items, std::uint64_t item_size) {
  std::vector<std::size_t> order(items.indices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t at) { return items.indices[at]; });
  ChangedItems sorted;
  for (const std::size_t at : order) {
    sorted.indices.push_back(items.indices[at]);
    const ByteView value = ByteView(items.values).subspan(at * item_size, item_size);
    sorted.values.insert(sorted.values.end(), value.begin(), value.end());
  }
  return sorted;
}

/// Compares tensors that are cut alike, table by table and on all cores.
class ItemComparer {
 public:
  ItemComparer(const PinnedSnapshot& snapshot, const PinnedSnapshot& since)
      : snapshot_(snapshot), since_(since) {}

  /// `change` gets its indices and values from run(), unless it has to be whole.
  void add(TensorChange& change, const TensorRecord& holder, const TensorRecord& earlier) {
    Compared& tensor = tensors_.emplace_back();
    tensor.change = &change;
    tensor.jobs.first = tables_.size();
    for (std::size_t box = 0; box < holder.boxes.size(); ++box) {
      for (std::uint64_t table = 0; table < holder.boxes[box].tables.size(); ++table) {
        const TableRef now{&holder, &holder.boxes[box], table};
        const TableRef before{&earlier, &earlier.boxes[box], table};
        if (digest_of(now.listed()) != digest_of(before.listed())) {
          tables_.push_back(now);
          earlier_tables_.push_back(before);
          owners_.push_back(&tensor);
        }
      }
    }
    tensor.jobs.last = tables_.size();
  }

  void run(const Progress& progress) {
    files_.prefetch_tables(tables_);
    earlier_files_.prefetch_tables(earlier_tables_);
    std::vector<std::uint64_t> sizes(tables_.size());
    std::ranges::transform(tables_, sizes.begin(), &TableRef::size);
    found_.resize(tables_.size());
    Workers workers(snapshot_.store().options.threads, progress, files_.fewest_readers());
    workers.run(sizes, [&](Batch batch) {
      Readers readers{PageReader(files_), PageReader(earlier_files_)};
      for (std::size_t job = batch.first; job < batch.last; ++job) {
        // Reading the tensor whole does without `since`, and reports any damage of its own.
        if (!owners_[job]->is_whole() && !succeeds_if_at_hand([&] { compare(job, readers); })) {
          owners_[job]->is_unreadable = true;
        }
        workers.finished(sizes[job]);
      }
    });
    for (const Compared& tensor : tensors_) {
      if (!tensor.is_whole()) {
        gather(tensor);
      }
    }
  }

 private:
  struct Compared {
    TensorChange* change = nullptr;
    Batch jobs{};
    std::atomic<std::uint64_t> count = 0;
    std::atomic<bool> is_unreadable = false;

    [[nodiscard]] bool is_whole() const {
      return is_unreadable || count > item_count(change->info.shape) / 2;
    }
  };

  struct Readers {
    PageReader now;
    PageReader before;
    ChangeFinder finder{};
  };

  void compare(std::size_t job, Readers& readers) {
    const TableRef& table = tables_[job];
    const std::vector<Page> pages = readers.now.pages_of(table);
    const std::vector<Page> earlier = readers.before.pages_of(earlier_tables_[job]);
    std::vector<std::size_t> changed;
    std::vector<Layer> layers;
    std::vector<Layer> earlier_layers;
    for (std::size_t at = 0; at < pages.size(); ++at) {
      if (pages[at].hash != earlier[at].hash) {
        changed.push_back(at);
        std::ranges::copy(pages[at].layers, std::back_inserter(layers));
        std::ranges::copy(earlier[at].layers, std::back_inserter(earlier_layers));
      }
    }
    readers.now.read_ahead(layers);
    readers.before.read_ahead(earlier_layers);
    for (const std::size_t at : changed) {
      const ByteRange range = table.box->paging.page_range(table.table, at);
      add_items(job, range.offset, readers.before.view(earlier[at], range.size),
                readers.now.view(pages[at], range.size), readers.finder);
    }
    owners_[job]->count += found_[job].indices.size();
  }

  void add_items(std::size_t job, std::uint64_t offset, ByteView before, ByteView after,
                 ChangeFinder& finder) {
    const Box& box = *tables_[job].box;
    const TensorInfo& info = tables_[job].record->info;
    const std::uint64_t item = item_size(info.dtype);
    const std::uint64_t word = word_size(info.dtype);
    const bool is_only_box = box.shape == info.shape;
    ChangedItems& found = found_[job];
    std::uint64_t next = 0;
    const Changes words = finder.find(before, after, word, after.size()).value_or(Changes());
    for (const std::uint64_t position : words.positions) {
      // An item may have several words that changed.
      if (const std::uint64_t at = word == item ? position : position * word / item; at >= next) {
        next = at + 1;
        const std::uint64_t index = offset / item + at;
        found.indices.push_back(is_only_box ? index : index_in_tensor(index, box, info.shape));
        const ByteView value = after.subspan(at * item, item);
        found.values.insert(found.values.end(), value.begin(), value.end());
      }
    }
  }

  void gather(const Compared& tensor) {
    const std::uint64_t item = item_size(tensor.change->info.dtype);
    ChangedItems all;
    all.indices.reserve(tensor.count);
    all.values.reserve(tensor.count * item);
    for (std::size_t job = tensor.jobs.first; job < tensor.jobs.last; ++job) {
      const ChangedItems some = std::exchange(found_[job], {});
      all.indices.insert(all.indices.end(), some.indices.begin(), some.indices.end());
      all.values.insert(all.values.end(), some.values.begin(), some.values.end());
    }
    if (!std::ranges::is_sorted(all.indices)) {
      all = in_rising_order(all, item);
    }
    tensor.change->indices = std::move(all.indices);
    tensor.change->values = std::move(all.values);
  }

  const PinnedSnapshot& snapshot_;
  const PinnedSnapshot& since_;
  OpenSegments files_{snapshot_, ReadPattern::Sequential};
  OpenSegments earlier_files_{since_, ReadPattern::Sequential};
  std::deque<Compared> tensors_;
  // Each of these has an entry for each job.
  std::vector<TableRef> tables_;
  std::vector<TableRef> earlier_tables_;
  std::vector<Compared*> owners_;
  std::vector<ChangedItems> found_;
};

/// The tensors under the root that differ, with no values yet.
std::vector<TensorChange> list_changed(const PinnedSnapshot& snapshot, const PinnedSnapshot* since,
                                       const std::string& root) {
  const auto records = snapshot.manifest().tensors().under(root);
  if (records.empty()) {
    (void)SnapshotTree().select(snapshot, {.root = root});  // Throws for a wrong root.
  }
  std::vector<TensorChange> changes;
  for (const TensorRecord* record : records) {
    const std::string& name = record->name();
    bool is_same = false;
    if (since != nullptr && since->manifest().tensors().find(name) != nullptr) {
      succeeds_if_at_hand([&] { is_same = hold_the_same(snapshot, name, *since, name); });
    }
    if (const auto relative = relative_name(name, root); relative && !is_same) {
      changes.push_back({std::string(*relative), record->info});
    }
  }
  return changes;
}

}  // namespace

std::vector<TensorChange> find_changes(const PinnedSnapshot& snapshot, const PinnedSnapshot* since,
                                       const ChangesOptions& options) {
  std::vector<TensorChange> changes = list_changed(snapshot, since, options.root);
  if (since != nullptr) {
    ItemComparer comparer(snapshot, *since);
    for (TensorChange& change : changes) {
      const TensorRecord& holder = snapshot.holder_of(change.info.name);
      if (const TensorRecord* earlier = find_cut_alike(*since, change.info.name, holder)) {
        comparer.add(change, holder, *earlier);
      }
    }
    comparer.run(options.progress);
  }
  ReadPlan plan(snapshot);
  for (auto& [name, info, indices, values] : changes) {
    if (!indices) {
      values.resize(byte_size(info.dtype, info.shape));
      plan.add(snapshot.holder_of(info.name), {},
               Tensor::view(info.dtype, info.shape, std::span(values)));
    }
  }
  plan.run(options.progress);
  return changes;
}

}  // namespace ckptdb::engine
