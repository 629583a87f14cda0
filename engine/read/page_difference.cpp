#include "read/page_difference.hpp"

#include <algorithm>
#include <utility>

#include "codec/patch.hpp"
#include "core/fail.hpp"
#include "read/diff.hpp"

namespace ckptdb::engine {
namespace {

/// What reading the page costs, as far as is known.
std::uint64_t least_cost(const TableVersions& table, std::size_t at) {
  if (const PageDifference* difference = table.difference_of(at)) {
    return stored_size(*difference);
  }
  std::uint64_t size = 0;
  for (const Layer& layer : table.pages[at].layers) {
    size += layer.extent.size;
  }
  return size;
}

/// `first` and then `second`, less the layers that the second takes back at once.
PageDifference sum_of(PageDifference first, const PageDifference& second) {
  for (const SignedLayer& next : second) {
    if (!first.empty() && first.back().layer == next.layer &&
        first.back().is_subtracted != next.is_subtracted) {
      first.pop_back();
    } else {
      first.push_back(next);
    }
  }
  return first;
}

/// Subtracts `upper`, from the top down, and then adds `other`. Nothing if either has a base.
std::optional<PageDifference> replacing(std::span<const Layer> upper,
                                        std::span<const Layer> other) {
  if ((!upper.empty() && is_base(upper[0].codec)) || (!other.empty() && is_base(other[0].codec))) {
    return std::nullopt;
  }
  PageDifference difference;
  for (auto layer = upper.rbegin(); layer != upper.rend(); ++layer) {
    difference.push_back({*layer, true});
  }
  for (const Layer& layer : other) {
    difference.push_back({layer, false});
  }
  return difference;
}

/// The table that `snapshot` has in the place of `table`, if its pages are cut in the same way.
std::optional<TableRef> counterpart_in(const PinnedSnapshot& snapshot, const TableRef& table) {
  const TensorRecord* record = find_cut_alike(snapshot, table.record->name(), *table.record);
  if (record == nullptr) {
    return std::nullopt;
  }
  return TableRef{record, record->boxes.data() + (table.box - table.record->boxes.data()),
                  table.table};
}

}  // namespace

std::uint64_t stored_size(const PageDifference& difference) {
  std::uint64_t size = 0;
  for (const SignedLayer& each : difference) {
    size += each.layer.extent.size;
  }
  return size;
}

void apply_signed(const SignedLayer& layer, ByteView stored, std::span<std::byte> page) {
  // In words of any width, x - d is ~(~x + d).
  const auto invert = [&] {
    for (std::byte& each : layer.is_subtracted ? page : std::span<std::byte>()) {
      each = ~each;
    }
  };
  invert();
  if (const Codec codec = layer.layer.codec; is_patch(codec)) {
    apply_patch({codec, stored}, page, {.is_cold = !layer.is_subtracted});
  } else {
    apply_layer(codec, stored, page);
  }
  invert();
}

bool try_apply(const PageDifference& difference, const Hash& wanted, std::span<std::byte> page,
               PageReader& reader) {
  return succeeds_if_at_hand([&] {
           for (const SignedLayer& each : difference) {
             apply_signed(each, reader.stored_bytes(each.layer.extent), page);
           }
         }) &&
         hash_of(page) == wanted;
}

const PageDifference* TableVersions::difference_of(std::size_t at) const {
  if (at >= differences.size()) {
    return nullptr;
  }
  const std::optional<PageDifference>& found = differences[at];
  return found ? &*found : nullptr;
}

std::uint64_t TableVersions::list_layers_to_read(std::size_t at, std::vector<Layer>& layers) const {
  if (const PageDifference* difference = difference_of(at)) {
    std::ranges::transform(*difference, std::back_inserter(layers), &SignedLayer::layer);
  } else {
    std::ranges::copy(pages[at].layers, std::back_inserter(layers));
  }
  return least_cost(*this, at);
}

/// A search for one page's difference, which has gone back as far as the version `reached`.
struct DifferenceFinder::PageSearch {
  std::size_t at;
  Page reached{};
  PageDifference from_reached{};  ///< Turns that version into the one that is wanted.
};

struct DifferenceFinder::TableSearch {
  TableVersions* table;
  TableRef reached;
  std::vector<PageSearch> pages{};
};

DifferenceFinder::DifferenceFinder(const PinnedSnapshot& snapshot, const PinnedSnapshot& since,
                                   OpenSegments& files, bool is_hashed)
    : snapshot_(snapshot),
      since_(since),
      footers_(files.footers()),
      is_hashed_(is_hashed),
      held_files_(since, ReadPattern::Scattered) {}

std::vector<Page> DifferenceFinder::held_pages(const Box& box, std::uint64_t table) {
  std::vector<Page> pages;
  succeeds_if_at_hand([&] { pages = PageReader(held_files_).pages_of(box, table); });
  return pages;
}

/// A save moves patches out of a segment that it vacates, so equal layers may lie apart.
bool DifferenceFinder::are_equal(const Layer& a, const Layer& b) {
  if (a == b || a.codec != b.codec || a.extent.size != b.extent.size || is_base(a.codec)) {
    return a == b;
  }
  if (is_hashed_) {
    return true;
  }
  const auto checksum = footers_.checksum_of(a.extent);
  return checksum && checksum == footers_.checksum_of(b.extent);
}

std::optional<PageDifference> DifferenceFinder::between(const Page& from, const Page& to) {
  if (from.hash == to.hash) {
    return PageDifference();
  }
  if (to.step && to.step->from == from.hash.low) {
    return PageDifference{{to.step->patch, false}};
  }
  if (from.step && from.step->from == to.hash.low) {
    return PageDifference{{from.step->patch, true}};
  }
  const auto [own, other] = std::ranges::mismatch(
      from.layers, to.layers, [&](const Layer& a, const Layer& b) { return are_equal(a, b); });
  auto difference = replacing({own, from.layers.end()}, {other, to.layers.end()});
  // Compaction may have written `from` raw elsewhere. A raw layer's checksum is its page's hash.
  if (!difference && to.layers.size() > 1 && to.layers[0].codec == Codec::Raw &&
      footers_.checksum_of(to.layers[0].extent) == from.hash) {
    difference = replacing({}, std::span(to.layers).subspan(1));
  }
  return difference;
}

/// Keeps the difference by way of `reached` if it is the smallest so far. Returns whether the
/// search is over, which it is if the held version leads there with nothing to take back.
bool DifferenceFinder::try_to_end(TableVersions& table, const PageSearch& search,
                                  const Page& reached) {
  auto to_reached = between(table.held[search.at], reached);
  if (!to_reached) {
    return false;
  }
  const bool is_direct = std::ranges::none_of(*to_reached, &SignedLayer::is_subtracted);
  PageDifference difference = sum_of(std::move(*to_reached), search.from_reached);
  if (!difference.empty() && stored_size(difference) < least_cost(table, search.at)) {
    table.differences[search.at] = std::move(difference);
  }
  return is_direct;
}

/// Returns whether the search is over.
bool DifferenceFinder::go_back_to(const Page& earlier, TableVersions& table, PageSearch& search) {
  auto step = between(earlier, search.reached);
  if (!step) {
    return true;
  }
  search.from_reached = sum_of(std::move(*step), search.from_reached);
  search.reached = earlier;
  return try_to_end(table, search, earlier) ||
         stored_size(search.from_reached) >= least_cost(table, search.at);
}

void DifferenceFinder::go_back_to(const PinnedSnapshot& earlier, std::vector<TableSearch>& searches,
                                  PageReader& reader) {
  std::vector<TableSearch*> to_read;
  std::vector<Layer> tables;
  for (TableSearch& search : searches) {
    const auto other = counterpart_in(earlier, search.reached);
    if (!other) {
      search.pages.clear();
    } else if (other->listed() != search.reached.listed()) {
      search.reached = *other;
      to_read.push_back(&search);
      if (const StoredTable* stored = other->stored()) {
        tables.push_back({.extent = stored->extent});
      }
    }
  }
  succeeds_if_at_hand([&] { reader.read_ahead(tables); });
  for (TableSearch* search : to_read) {
    std::vector<Page> pages;
    succeeds_if_at_hand([&] { pages = reader.pages_of(search->reached); });
    std::vector<PageSearch> unfinished;
    for (PageSearch& page : pages.empty() ? std::span<PageSearch>() : search->pages) {
      if (!go_back_to(pages[page.at], *search->table, page)) {
        unfinished.push_back(std::move(page));
      }
    }
    search->pages = std::move(unfinished);
  }
}

void DifferenceFinder::find(std::span<TableVersions* const> tables, PageReader& reader) {
  std::vector<TableSearch> searches;
  for (TableVersions* table : tables) {
    table->differences.resize(table->held.size());
    TableSearch& search = searches.emplace_back(TableSearch{table, table->listed});
    for (const std::size_t at : table->changed) {
      if (!try_to_end(*table, {at}, table->pages[at])) {
        search.pages.push_back({at, table->pages[at]});
      }
    }
  }
  for (std::size_t number = 0;; ++number) {
    std::erase_if(searches, [](const TableSearch& search) { return search.pages.empty(); });
    const PinnedSnapshot* earlier = searches.empty() ? nullptr : earlier_snapshot(number);
    if (earlier == nullptr) {
      return;
    }
    go_back_to(*earlier, searches, reader);
  }
}

const PinnedSnapshot* DifferenceFinder::earlier_snapshot(std::size_t number) {
  // Each pin is an open file. By this many steps, a page's patches have usually outgrown it.
  constexpr std::size_t kMostAncestors = 128;
  const std::scoped_lock lock(mutex_);
  if (number == earlier_.size() && !has_all_earlier_) {
    const auto try_pin = [&](SnapshotId id) {
      Pin pin;
      succeeds_if_at_hand([&] { pin = PinnedSnapshot::open(snapshot_.located_store(), id); });
      return pin;
    };
    const SnapshotId parent =
        (number == 0 ? snapshot_ : *earlier_.back()).info().parent.value_or(0);
    Pin next = parent > since_.info().id && number < kMostAncestors ? try_pin(parent) : nullptr;
    if (!next) {
      // The last is `since` as the store has it now, if compaction has given it other layers.
      has_all_earlier_ = true;
      next = try_pin(since_.info().id);
    }
    if (next && next->manifest_id() != since_.manifest_id()) {
      earlier_.push_back(std::move(next));
    }
  }
  return number < earlier_.size() ? earlier_[number].get() : nullptr;
}

}  // namespace ckptdb::engine
