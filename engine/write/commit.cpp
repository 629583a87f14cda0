#include "write/commit.hpp"

#include <chrono>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "format/properties.hpp"
#include "history/publish.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {
namespace {

/// Returns the head of the branch.
std::optional<SnapshotId> check_refs(const History& history, const SaveOptions& options) {
  if (options.tag) {
    (void)history.target_of(*options.tag, RefKind::Tag);
    if (*options.tag == options.branch) {
      fail(ErrorCode::Conflict, "{} cannot be both a branch and a tag", quote(options.branch));
    }
  }
  return history.target_of(options.branch, RefKind::Branch);
}

}  // namespace

void check_options(const SaveOptions& options) {
  check_ref_name(options.branch);
  if (options.tag) {
    check_ref_name(*options.tag);
  }
  check_properties(options.properties);
}

std::optional<SnapshotId> parent_for(const History& history, const SaveOptions& options) {
  const auto head = check_refs(history, options);
  if (options.parent) {
    return history.resolve(*options.parent).info.id;
  }
  return head ? head : history.target_of(kMainBranch, RefKind::Branch);
}

SnapshotInfo commit(const StoreFolder& store, Lease& lease, const Draft& draft,
                    const SaveOptions& options, const Conditions& conditions) {
  SnapshotInfo info{.uuid = random_uuid(),
                    .parent = draft.parent,
                    .branch = options.branch,
                    .step = options.step,
                    .time = std::chrono::system_clock::now(),
                    .properties = options.properties};
  if (options.tag) {
    info.tags = {*options.tag};
  }
  const auto header = [&] {
    return encode_manifest_header(store.uuid, info, draft.manifest.sections,
                                  {.scrub_turn = draft.scrub_turn});
  };
  info.bytes_written = draft.segment_bytes + header().size() + draft.manifest.bytes.size();
  const Path path = store.layout.new_manifest(lease.id());
  write_file(path, {header(), draft.manifest.bytes}, store.layout.permissions());

  LockedHistory update(store);
  lease.check_in_place();
  std::optional<SnapshotId> head;
  update.query([&](const History& history) {
    head = check_refs(history, options);
    info.id = history.next_id();
    if (conditions.check) {
      conditions.check(history);
    }
  });
  // Another writer got there first. A snapshot needs only its segments, so this one can follow.
  if (!options.parent && head && head != info.parent) {
    info.parent = head;
    write_file(path, {header(), draft.manifest.bytes}, store.layout.permissions());
  }
  if (conditions.pin != nullptr) {
    *conditions.pin = PinnedSnapshot::open_unpublished(store, path, info);
  }
  lease.keep_segments();
  update.publish(path, info);
  lease.mark_published();
  return info;
}

}  // namespace ckptdb::engine
