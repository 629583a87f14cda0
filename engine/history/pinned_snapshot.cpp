#include "history/pinned_snapshot.hpp"

#include <cerrno>
#include <optional>
#include <system_error>
#include <utility>

#include "ckptdb/internal/name_suggester.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"
#include "history/folder_files.hpp"
#include "history/lookup.hpp"

namespace ckptdb::engine {
namespace {

Pin try_open_entry(const OpenStore& store, const HistoryEntry& entry) {
  auto file = store.history->try_open_manifest(store, entry.manifest(), ManifestUse::Pin);
  return file ? std::make_shared<const PinnedSnapshot>(store, entry.info, entry.generation,
                                                       std::move(file))
              : nullptr;
}

}  // namespace

Pin PinnedSnapshot::open(const OpenStore& store, const Ref& ref) {
  for (std::optional<ManifestId> missed;;) {
    const HistoryEntry entry =
        query_history(store, [&](const History& history) { return history.resolve(ref); });
    if (Pin snapshot = try_open_entry(store, entry)) {
      return snapshot;
    }
    // The manifest may have been removed since the lookup, in which case the next lookup differs.
    if (std::exchange(missed, entry.manifest()) == entry.manifest()) {
      fail(ErrorCode::Corruption, "{} is missing; {}",
           quote(store.layout.manifest(*missed).native()), store.advise_repair());
    }
  }
}

Pin PinnedSnapshot::open_chosen(
    const OpenStore& store,
    const std::function<std::optional<SnapshotId>(const History&)>& choose) {
  for (std::optional<SnapshotId> missed;;) {
    std::optional<SnapshotId> chosen;
    std::optional<HistoryEntry> entry;
    query_history(store, [&](const History& history) {
      chosen = choose(history);
      entry = chosen ? history.find_snapshot(*chosen) : std::nullopt;
    });
    try {
      Pin snapshot = entry ? try_open_entry(store, *entry) : nullptr;
      return snapshot || !chosen ? snapshot : open(store, *chosen);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::NotFound || std::exchange(missed, chosen) == chosen) {
        throw;
      }
    }
  }
}

Pin PinnedSnapshot::try_open(const OpenStore& store, ManifestId id) {
  return try_open_entry(store, {.info = {.id = id.snapshot}, .generation = id.generation});
}

Pin PinnedSnapshot::open_unless_removed(const OpenStore& store, ManifestId id) {
  auto snapshot = try_open(store, id);
  return snapshot ? snapshot : open_unless_removed(store, id.snapshot);
}

Pin PinnedSnapshot::open_unless_removed(const OpenStore& store, SnapshotId id) {
  Pin snapshot;
  (void)error_in(has_code<ErrorCode::NotFound>, [&] { snapshot = open(store, id); });
  return snapshot;
}

Pin PinnedSnapshot::open_unpublished(const OpenStore& store, const ManifestDraft& draft,
                                     ManifestId id, const SnapshotInfo& info) {
  const Path published = store.layout.manifest(id);
  const auto* path = std::get_if<Path>(&draft);
  if (path == nullptr) {
    return std::make_shared<const PinnedSnapshot>(store, info, id.generation,
                                                  open_draft(draft, published));
  }
  auto file = std::make_unique<File>(File::open(*path, File::Access::Read));
  if (!try_pin(*file)) {
    throw Error("lock", *path, EAGAIN);
  }
  file->set_path(published);
  return std::make_shared<const PinnedSnapshot>(store, info, id.generation, std::move(file));
}

PinnedSnapshot::PinnedSnapshot(OpenStore store, SnapshotInfo info, std::uint64_t generation,
                               std::unique_ptr<const Readable> pinned)
    : store_(std::move(store)),
      info_(std::move(info)),
      generation_(generation),
      manifest_(std::move(pinned)) {
  const auto contradicts = [](const Uuid& known, const Uuid& found) {
    return known != Uuid{} && known != found;
  };
  if (contradicts(store_.uuid, manifest_.store()) ||
      contradicts(info_.uuid, manifest_.summary().uuid)) {
    fail(ErrorCode::Corruption, "{} is not the snapshot that the store lists; {}",
         quote(manifest_.file().path().native()), store_.advise_repair());
  }
}

OpenStore PinnedSnapshot::located_store() const {
  OpenStore located = store_;
  if (const File* file = manifest_.local_file(); file != nullptr && !file->still_has_its_name()) {
    const Path folder = file->present_path().parent_path();
    if (std::error_code ignored; !equivalent(folder, store_.layout.snapshots(), ignored)) {
      located.layout = Layout(folder.parent_path());
      located.segments = segments_in(located.layout, located.traffic);
    }
  }
  return located;
}

std::set<Extent> PinnedSnapshot::recorded_damage() const {
  const OpenStore located = located_store();
  try {
    return read_recorded_damage(located);
  } catch (const Error& error) {
    // An open snapshot does not need the catalog, so damage there must not stop its reads.
    if (!means_damage(error) && error.code() != ErrorCode::Conflict) {
      throw;
    }
    return located.is_bucket() ? std::set<Extent>() : read_damage_notes(located.layout);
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
