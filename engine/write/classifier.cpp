#include "write/classifier.hpp"

#include <algorithm>

namespace ckptdb::engine {

template <typename Firsts, typename Key, typename Item>
bool Classifier::is_duplicate(Firsts& firsts, const Key& key, Item& item,
                              std::vector<std::pair<const Item*, Item*>>& copies) {
  const std::scoped_lock lock(mutex_);
  const auto [first, is_first] = firsts.try_emplace(key, &item);
  if (!is_first) {
    copies.emplace_back(first, &item);
  }
  return !is_first;
}

bool Classifier::try_share_table(const TableKey& key, OpenTable& table, PageFinder& finder) {
  // An edit goes on mapping the pages that it has changed, so they must stay in their own chains.
  if (table.edit && !table.edit->changes.empty()) {
    return false;
  }
  if (shared_ != Duplicates::None &&
      is_duplicate(first_tables_, key, *table.result, table_copies_)) {
    return true;
  }
  auto found = finder.find_table(key, table);
  if (found) {
    *table.result = std::move(*found);
  }
  return found.has_value();
}

void Classifier::share_pages(OpenTable& table, PageFinder& finder) {
  for (std::size_t at = 0; at < table.pages.size(); ++at) {
    Page& page = table.pages[at];
    const bool may_share = table.change_of(at) == PageChange::None;
    if (auto found = may_share ? finder.find_page(table, at) : std::nullopt) {
      page = std::move(*found);
    } else if (shared_ != Duplicates::TablesAndPages ||
               !is_duplicate(first_pages_, page.hash, page, page_copies_)) {
      table.unshared.push_back(at);
    }
  }
}

void Classifier::copy_duplicate_pages() const {
  for (const auto& [first, copy] : page_copies_) {
    *copy = *first;
  }
}

void Classifier::copy_duplicate_tables() const {
  for (const auto& [first, copy] : table_copies_) {
    *copy = *first;
  }
}

std::optional<TableRef> same_place_in(const Manifest& reference, const TableRef& table) {
  for (const TensorTable* records : {&reference.tensors(), &reference.attachments()}) {
    const TensorRecord* record = records->find(table.record->info.name);
    if (record == nullptr) {
      continue;
    }
    if (const auto found = same_place_in(*record, records->holder_of(*record).boxes, table)) {
      return found;
    }
  }
  return std::nullopt;
}

std::optional<TableRef> same_place_in(const TensorRecord& record, std::span<const Box> boxes,
                                      const TableRef& table) {
  for (const Box& box : boxes) {
    if (start_alike(box, *table.box) && table.table < box.tables.size()) {
      return TableRef{&record, &box, table.table};
    }
  }
  return std::nullopt;
}

std::vector<Page> read_neighbours(const TableRef& table, const TableRef& other,
                                  PageReader& reader) {
  std::vector<Page> pages = reader.pages_of(other);
  pages.resize(std::min<std::size_t>(pages.size(), table.page_count()));
  if (other.size_of(pages.size() - 1) != table.size_of(pages.size() - 1)) {
    pages.pop_back();
  }
  return pages;
}

std::vector<Page> neighbours_in(const Manifest* reference, const TableRef& table,
                                PageReader& reader) {
  const auto other = reference != nullptr ? same_place_in(*reference, table) : std::nullopt;
  return other ? read_neighbours(table, *other, reader) : std::vector<Page>();
}

}  // namespace ckptdb::engine
