#include "compact/neighbours.hpp"

#include <algorithm>

namespace ckptdb::engine {

std::vector<Page> neighbours_in(const Manifest& reference, const TableRef& table,
                                PageReader& reader) {
  for (const TensorTable* records : {&reference.tensors(), &reference.attachments()}) {
    const TensorRecord* record = records->find(table.record->info.name);
    if (record == nullptr) {
      continue;
    }
    for (const Box& box : records->holder_of(*record).boxes) {
      if (start_alike(box, *table.box) && table.table < box.tables.size()) {
        const TableRef theirs{record, &box, table.table};
        std::vector<Page> pages = reader.pages_of(theirs);
        pages.resize(std::min<std::size_t>(pages.size(), table.box->paging.pages_in(table.table)));
        if (theirs.size_of(pages.size() - 1) != table.size_of(pages.size() - 1)) {
          pages.pop_back();
        }
        return pages;
      }
    }
  }
  return {};
}

}  // namespace ckptdb::engine
