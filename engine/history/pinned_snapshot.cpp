#include "history/pinned_snapshot.hpp"

#include <cerrno>
#include <optional>
#include <system_error>
#include <utility>

#include "core/fail.hpp"
#include "core/name_suggester.hpp"
#include "core/names.hpp"
#include "history/lookup.hpp"
#include "history/store_lock.hpp"

namespace ckptdb::engine {
namespace {

/// A manifest is renamed before it is removed, and removed only if it is found unlocked after that.
/// So a manifest that still has its name once it is locked is safe. The pin is released only by
/// closing: an unlock in a forked child would drop the parent's pin too.
bool pin(const File& manifest) {
  try {
    return manifest.try_lock(0, LockMode::Shared) && manifest.still_has_its_name();
  } catch (const Error& error) {
    // Without locks there are no writers, and so nothing to guard against.
    if (!means_no_locks(error)) {
      throw;
    }
    return true;
  }
}

}  // namespace

Pin PinnedSnapshot::open(const StoreFolder& store, const Ref& ref) {
  for (std::optional<ManifestId> missed;;) {
    HistoryEntry entry =
        query_history(store, [&](const History& history) { return history.resolve(ref); });
    const Path path = store.layout.manifest(entry.manifest());
    if (auto file = File::try_open(path, File::Access::Read); file && pin(*file)) {
      return std::make_shared<const PinnedSnapshot>(store, std::move(entry.info), std::move(*file));
    }
    // The manifest may have been removed since the lookup, in which case the next lookup differs.
    if (std::exchange(missed, entry.manifest()) == entry.manifest()) {
      fail(ErrorCode::Corruption, "{} is missing; {}", quote(path.native()), store.advise_repair());
    }
  }
}

Pin PinnedSnapshot::open_chosen(
    const StoreFolder& store,
    const std::function<std::optional<SnapshotId>(const History&)>& choose) {
  for (std::optional<SnapshotId> missed;;) {
    const std::optional<SnapshotId> chosen = query_history(store, choose);
    try {
      return chosen ? open(store, *chosen) : nullptr;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::NotFound || std::exchange(missed, chosen) == chosen) {
        throw;
      }
    }
  }
}

Pin PinnedSnapshot::try_open(const StoreFolder& store, ManifestId id) {
  auto file = File::try_open(store.layout.manifest(id), File::Access::Read);
  if (!file || !pin(*file)) {
    return nullptr;
  }
  return std::make_shared<const PinnedSnapshot>(store, SnapshotInfo{.id = id.snapshot},
                                                std::move(*file));
}

Pin PinnedSnapshot::open_unless_removed(const StoreFolder& store, ManifestId id) {
  auto snapshot = try_open(store, id);
  return snapshot ? snapshot : open_unless_removed(store, id.snapshot);
}

Pin PinnedSnapshot::open_unless_removed(const StoreFolder& store, SnapshotId id) {
  Pin snapshot;
  (void)error_in(has_code<ErrorCode::NotFound>, [&] { snapshot = open(store, id); });
  return snapshot;
}

Pin PinnedSnapshot::open_unpublished(const StoreFolder& store, const Path& manifest,
                                     const SnapshotInfo& info) {
  File file = File::open(manifest, File::Access::Read);
  if (!pin(file)) {
    throw Error("lock", manifest, EAGAIN);
  }
  file.set_path(store.layout.manifest({info.id, 0}));
  return std::make_shared<const PinnedSnapshot>(store, info, std::move(file));
}

PinnedSnapshot::PinnedSnapshot(StoreFolder store, SnapshotInfo info, File pinned)
    : store_(std::move(store)), info_(std::move(info)), manifest_(std::move(pinned)) {
  const auto contradicts = [](const Uuid& known, const Uuid& found) {
    return known != Uuid{} && known != found;
  };
  if (contradicts(store_.uuid, manifest_.store()) ||
      contradicts(info_.uuid, manifest_.summary().uuid)) {
    fail(ErrorCode::Corruption, "{} is not the snapshot that the store lists; {}",
         quote(manifest_.file().path().native()), store_.advise_repair());
  }
}

StoreFolder PinnedSnapshot::located_store() const {
  StoreFolder located = store_;
  if (!manifest_.file().still_has_its_name()) {
    const Path folder = manifest_.file().present_path().parent_path();
    if (std::error_code ignored; !equivalent(folder, store_.layout.snapshots(), ignored)) {
      located.layout = Layout(folder.parent_path());
      located.segments = segments_in(located.layout);
    }
  }
  return located;
}

std::set<Extent> PinnedSnapshot::recorded_damage() const {
  const StoreFolder located = located_store();
  try {
    return read_recorded_damage(located);
  } catch (const Error& error) {
    // An open snapshot does not need the catalog, so damage there must not stop its reads.
    if (!means_damage(error) && error.code() != ErrorCode::Conflict) {
      throw;
    }
    return read_damage_notes(located.layout);
  }
}

const TensorRecord& PinnedSnapshot::tensor(std::string_view name) const {
  const TensorRecord* record = manifest_.tensors().find(name);
  if (record == nullptr) {
    NameSuggester nearest(name);
    for (const TensorRecord* each : manifest_.tensors().all()) {
      nearest.consider(each->info.name);
    }
    fail(ErrorCode::NotFound, "snapshot {} has no tensor named {}{}", info_.id, quote(name),
         nearest.suggestion());
  }
  return *record;
}

const TensorRecord& PinnedSnapshot::attachment(std::string_view name) const {
  const TensorRecord* record = manifest_.attachments().find(name);
  if (record == nullptr) {
    fail(ErrorCode::NotFound, "snapshot {} has no attachment named {}", info_.id, quote(name));
  }
  if (record->is_tied() || record->info.dtype != DType::UInt8 || record->info.shape.size() != 1) {
    fail(ErrorCode::Corruption, "{} is not a string of bytes", describe(name));
  }
  return *record;
}

std::string PinnedSnapshot::describe(std::string_view name) const {
  return fmt::format("{} in snapshot {}", quote_node(name), info_.id);
}

Value SnapshotTree::select(const PinnedSnapshot& snapshot, const Selection& selection) const {
  if (const auto part = snapshot.manifest().read_subtree(selection.root)) {
    Value selected;
    // For a name that is missing, the whole tree has the better suggestions.
    if (!error_in(has_code<ErrorCode::NotFound>, [&] {
          selected = engine::select(part->second, LinkTargets(Value()), selection, part->first);
        })) {
      return selected;
    }
  }
  const Value& tree = tree_.get([&] { return snapshot.manifest().read_tree(); });
  return engine::select(tree, targets_.get([&] { return LinkTargets(tree); }), selection);
}

}  // namespace ckptdb::engine
