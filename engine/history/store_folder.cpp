#include "history/store_folder.hpp"

#include <cerrno>
#include <utility>

#include "core/fail.hpp"
#include "io/folder.hpp"
#include "io/fork.hpp"

namespace ckptdb::engine {
namespace {

/// Notes are not synced. A note that a power cut loses is made again by the next check.
bool try_write_notes(const Layout& layout, std::span<const Extent> extents) {
  try {
    // A folder with no catalog may be the remains of a removed store, and gets no notes.
    const auto permissions = Permissions::like(layout.catalog());
    if (!permissions) {
      return false;
    }
    make_folder(layout.damage_notes(), *permissions);
    for (const Extent& extent : extents) {
      if (const auto note = File::try_open(layout.damage_note(extent), File::Access::Create)) {
        permissions->give_to(*note);
      }
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void record_damage(const StoreFolder& store, std::span<const Extent> extents, bool as_notes) {
  if (!as_notes || !try_write_notes(store.layout, extents)) {
    const auto lock = hold_off_forks();
    store.unwritten_damage->extents.insert(extents.begin(), extents.end());
  }
}

std::set<Extent> read_recorded_damage(const StoreFolder& store) {
  std::set<Extent> damaged = read_damage_notes(store.layout);
  const CatalogFile catalog = store.open_catalog();
  damaged.merge(store.advising_repair([&] { return catalog.read_damaged(); }));
  const auto lock = hold_off_forks();
  damaged.insert(store.unwritten_damage->extents.begin(), store.unwritten_damage->extents.end());
  return damaged;
}

std::set<Extent> read_damage_notes(const Layout& layout) {
  std::set<Extent> noted;
  for (const std::string& name : list_folder(layout.damage_notes())) {
    if (const auto extent = parse_damage_note_name(name)) {
      noted.insert(*extent);
    }
  }
  return noted;
}

void remove_damage_notes(const Layout& layout, const std::set<Extent>& extents) {
  for (const Extent& extent : extents) {
    try_remove_file(layout.damage_note(extent));
  }
}

bool has_damage_in(const std::set<Extent>& damaged, SegmentId segment) {
  const auto next = damaged.lower_bound({segment});
  return next != damaged.end() && next->segment == segment;
}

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

Manifest StoreFolder::open_manifest(ManifestId id) const {
  return Manifest(open_listed_file(layout.manifest(id)));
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
