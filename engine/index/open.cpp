#include "index/open.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "core/fail.hpp"
#include "index/update.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {
namespace {

/// Whether `name` could be left by a creation that is under way or was interrupted.
bool is_part_of_empty_store(const Layout& layout, const std::string& name) {
  const Path path = layout.root() / name;
  std::error_code ignored;
  if (path == layout.snapshots() || path == layout.segments() || path == layout.leases()) {
    return std::filesystem::is_directory(path, ignored) && list_folder(path).empty();
  }
  return name == "lost+found" || path == layout.new_catalog() ||
         (path == layout.lock() && size_if_present(path) == 0);
}

bool has_manifests(const Layout& layout) {
  std::error_code ignored;
  return std::filesystem::is_directory(layout.segments(), ignored) &&
         std::filesystem::is_directory(layout.snapshots(), ignored) &&
         std::ranges::any_of(list_folder(layout.snapshots()), [](const std::string& name) {
           return parse_manifest_name(name).has_value();
         });
}

/// Whether there is a store here, even a damaged one. If not, throws unless one may be created.
bool find_store(const StoreFolder& store) {
  const Layout& layout = store.layout;
  std::error_code error;
  const auto has_catalog = [&] {
    return std::filesystem::is_regular_file(layout.catalog(), error);
  };
  if (has_catalog()) {
    return true;
  }
  const auto names = list_folder(layout.root());
  const auto foreign = std::ranges::find_if_not(
      names, [&](const std::string& name) { return is_part_of_empty_store(layout, name); });
  // Another process may have finished creating it while this one was looking.
  if (has_catalog() || has_manifests(layout)) {
    return true;
  }
  if (store.options.mode == Mode::Read && !size_if_present(layout.root())) {
    throw Error("find the store", layout.root(), ENOENT);
  }
  if (store.options.mode == Mode::Read) {
    fail(ErrorCode::NotFound, "{} is not a ckptdb store", cite(layout.root().native()));
  }
  if (foreign != names.end()) {
    fail(ErrorCode::InvalidArgument,
         "{} is not a ckptdb store and holds other files, such as {}; choose a new or empty folder",
         cite(layout.root().native()), cite(*foreign));
  }
  return false;
}

/// The catalog is what makes a folder a store, so creation is atomic.
void create(const StoreFolder& store) {
  make_folders(store.layout.root());
  const auto lock = StoreLock::exclusive(store);
  if (!size_if_present(store.layout.catalog())) {
    // Whoever made the folder may not have synced its name.
    if (const Path parent = store.layout.root().parent_path();
        ::access(parent.c_str(), R_OK) == 0) {
      sync_folder(parent);
    }
    store.write_catalog({.store = random_uuid()});
  }
}

}  // namespace

Path absolute_folder(const Path& path) {
  std::error_code error;
  Path absolute = std::filesystem::absolute(path, error);
  if (error) {
    throw Error("find the store", path, error.value());
  }
  return absolute.has_filename() ? absolute : absolute.parent_path();
}

StoreFolder open_store(const Path& path, const OpenOptions& options) {
  StoreFolder store{.layout = Layout(absolute_folder(path)), .options = options};
  if (!find_store(store)) {
    create(store);
  }
  store.uuid = store.open_catalog().store();
  if (options.mode == Mode::Append) {
    // Also after a copy by a tool that leaves empty folders out.
    for (const Path& folder :
         {store.layout.snapshots(), store.layout.segments(), store.layout.leases()}) {
      make_folders(folder);
    }
    const Update rolled_forward(store);
  }
  return store;
}

}  // namespace ckptdb::engine
