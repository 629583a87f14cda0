#include "index/store_folder.hpp"

#include <cerrno>
#include <utility>

#include "core/fail.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {

CatalogFile StoreFolder::open_catalog() const {
  auto file = File::try_open(layout.catalog(), File::Access::Read);
  if (!file && !size_if_present(layout.root())) {
    throw Error("find the store", layout.root(), ENOENT);
  }
  if (!file) {
    fail(ErrorCode::Corruption, "{} is missing; {}", quote(layout.catalog().native()),
         advise_repair());
  }
  CatalogFile catalog = advising_repair([&] { return CatalogFile(std::move(*file)); });
  if (uuid != Uuid{} && catalog.store() != uuid) {
    fail(ErrorCode::Conflict, "another store has replaced {} since it was opened",
         quote(layout.root().native()));
  }
  return catalog;
}

void StoreFolder::write_catalog(const Catalog& catalog) const {
  write_file(layout.new_catalog(), {encode_catalog(catalog)}, layout.permissions());
  rename_over(layout.new_catalog(), layout.catalog());
  sync_folder(layout.root());
}

void StoreFolder::check_writable() const {
  if (options.mode == Mode::Read) {
    fail(ErrorCode::InvalidArgument,
         "{} is open for reading; open it for appending (\"a\") instead",
         quote(layout.root().native()));
  }
}

std::string StoreFolder::advise_repair() const {
  return fmt::format("run: ckptdb repair {}", quote(layout.root().native()));
}

}  // namespace ckptdb::engine
