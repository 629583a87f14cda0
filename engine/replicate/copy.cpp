#include <algorithm>
#include <set>

#include "compact/contents.hpp"
#include "compact/replacements.hpp"
#include "compact/rewrite.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"
#include "history/publish.hpp"
#include "replicate/copy_plan.hpp"
#include "replicate/copy_policy.hpp"
#include "replicate/replicate.hpp"

namespace ckptdb::engine {
namespace {

class Copier final : public Replicator {
 public:
  Copier(const OpenStore& from, const OpenStore& to, const CopyOptions& options)
      : Replicator(from, to), from_(from), to_(to), options_(options) {}

  /// Throws Corruption if any snapshot was damaged.
  [[nodiscard]] std::vector<CopiedSnapshot> take_result() {
    damage_.fail_if_any("the others are copied");
    return std::move(copied_);
  }

 private:
  void bring(ManifestId id) override {
    const HistoryEntry& entry =
        *std::ranges::lower_bound(source_.chosen(), id, {}, &HistoryEntry::manifest);
    is_unbroken_ = damage_.attempt(id.snapshot, [&] { bring_over(entry); }) && is_unbroken_;
    mark_ = is_unbroken_ ? CopyMark{entry.info.id, entry.info.uuid} : mark_;
  }

  void finish() override {
    amend_catalog(to_, [&](const FileHistory& before, Catalog& after) {
      refs_.bring_up_to_date(before, after, plan_.ids);
      if (mark_ && from_.uuid != to_.uuid) {
        after.copied[from_.uuid] = *mark_;
      }
    });
  }

  [[nodiscard]] bool takes_work(const HistoryEntry& entry) const {
    const CopyNeed need = plan_.needs.at(entry.info.id);
    return need == CopyNeed::Copy || need == CopyNeed::Mend;
  }

  std::vector<ManifestId> plan() override {
    query_history(to_, [&](const History& history) {
      for (const HistoryEntry& entry : source_.chosen()) {
        refs_.check(history, entry.info);
      }
    });
    for (const HistoryEntry& entry : source_.chosen()) {
      if (takes_work(entry)) {
        last_missing_ = entry.info.id;
        succeeds_undamaged([&] {
          const auto snapshot = source_.open(entry);
          meter_.expect(snapshot ? logical_bytes(snapshot->manifest()) : 0);
        });
        meter_.advance();
      }
    }
    if (last_missing_ != 0) {
      std::ranges::for_each(plan_.present, [&](const HistoryEntry& entry) { learn(entry); });
    }
    return source_.manifests();
  }

  void bring_over(const HistoryEntry& entry) {
    if (!takes_work(entry)) {
      copied_.push_back({entry.info.id, copy_of(entry.info.id).value_or(0)});
    } else if (const auto snapshot = source_.open(entry)) {
      copied_.push_back(copy(entry.info, snapshot->manifest()));
    } else if (!options_.refs.empty()) {
      fail(ErrorCode::NotFound, "snapshot {} was removed before its turn came", entry.info.id);
    }
  }

  /// Adds a snapshot's pages to `known_`, unless one of its segments is missing or cut short.
  void learn(const HistoryEntry& entry) {
    succeeds_undamaged([&] {
      const auto snapshot = PinnedSnapshot::open_unless_removed(to_, entry.manifest());
      if (snapshot && to_.segments->has_all(snapshot->manifest().read_segments())) {
        known_.begin_snapshot(entry.info.id);
        for (const TableRef& table : tables_of(snapshot->manifest().records())) {
          known_.add(table);
          meter_.advance();
        }
        sound_.insert(entry.info.id);
      }
    });
  }

  CopiedSnapshot copy(const SnapshotInfo& info, const Manifest& manifest) {
    ManifestContents contents = ManifestContents::of(manifest);
    const auto reference = pin_reference_for(info);
    const CopyPolicy policy(source_footers_, destination_layers_, info.id != last_missing_);
    Rewrite rewrite(contents, {from_, to_, policy, known_,
                               reference ? &reference->manifest() : nullptr, meter_, 1});
    Replacements replacements(to_);
    Lease& lease = replacements.lease().emplace(to_, LeaseTerms{.shares_any = true});
    std::uint64_t bytes = 0;
    known_.begin_snapshot();
    while (!rewrite.is_done()) {
      const RewriteStep step = rewrite.step(replacements.lease(), UINT64_MAX);
      std::ranges::for_each(step.tables, [&](const TableRef& table) { known_.add(table); });
      bytes += step.bytes_written;
    }
    ManifestBody body = contents.encode(to_);
    const SnapshotInfo copy =
        plan_.needs.at(info.id) == CopyNeed::Mend
            ? mend(plan_.ids.at(info.uuid), manifest, body, bytes, replacements)
            : commit_copy(info, manifest, std::move(body), bytes, lease);
    known_.set_snapshot_id(copy.id);
    known_.release();
    plan_.ids[copy.uuid] = last_on_branch_[info.branch] = copy.id;
    sound_.insert(copy.id);
    return {info.id, copy.id, copy.bytes_written};
  }

  [[nodiscard]] std::optional<SnapshotId> copy_of(std::optional<SnapshotId> id) const {
    const auto uuid = source_.uuid_of(id);
    return uuid && plan_.ids.contains(*uuid) ? std::optional(plan_.ids.at(*uuid)) : std::nullopt;
  }

  Pin pin_reference_for(const SnapshotInfo& info) {
    auto heads = list_branches(to_);
    for (const SnapshotId id : {copy_of(info.parent).value_or(0), last_on_branch_[info.branch],
                                heads[refs_.branch_for(info)], heads[std::string(kMainBranch)]}) {
      if (auto snapshot =
              sound_.contains(id) ? PinnedSnapshot::open_unless_removed(to_, id) : nullptr) {
        return snapshot;
      }
    }
    return nullptr;
  }

  /// Gives a snapshot of the destination another manifest.
  SnapshotInfo mend(SnapshotId id, const Manifest& original, const ManifestBody& body,
                    std::uint64_t bytes, Replacements& replacements) {
    const HistoryEntry& old =
        *std::ranges::find(plan_.present, id, [](const auto& each) { return each.info.id; });
    SnapshotInfo copy = old.info;
    const Bytes header = encode_manifest_header(to_.uuid, copy, body.sections,
                                                {true, original.effects().scrub_turn});
    replacements.add_manifest(old.manifest(), header, body);
    replacements.add_form(old.manifest(), 0);
    if (!replacements.publish().at(id)) {
      fail(ErrorCode::Conflict, "snapshot {} was removed from the destination meanwhile", id);
    }
    copy.bytes_written = bytes + header.size() + body.bytes.size();
    return copy;
  }

  SnapshotInfo commit_copy(const SnapshotInfo& info, const Manifest& original, ManifestBody body,
                           std::uint64_t bytes, Lease& lease) {
    lease.sync_segment_names();
    Commit copy{info, {.scrub_turn = original.effects().scrub_turn}, std::move(body), bytes};
    copy.info.parent = copy_of(info.parent);
    copy.info.branch = refs_.branch_for(info);
    copy.lowest_id = info.id;  // So that a backup answers to the same numbers, if it can.
    copy.revise = [&](const History& history, Commit& revised) {
      refs_.check(history, info);
      revised.info.tags = refs_.tags_for(history, info);
      revised.effects.moves_branch = refs_.advances(history, info);
    };
    return commit(lease, std::move(copy))->info();
  }

  const OpenStore& from_;
  const OpenStore& to_;
  const CopyOptions& options_;
  CopySource source_{from_, options_.refs, pins()};
  CopyRefs refs_{source_, options_.branch};
  CopyPlan plan_{source_, from_.uuid, to_, options_.refs.empty()};
  ProgressMeter meter_{options_.progress};
  KnownPages known_{to_};
  Footers source_footers_{*from_.segments};
  DestinationLayers destination_layers_{*to_.segments};
  SnapshotId last_missing_ = 0;  ///< The source's id of the last snapshot to be written.
  std::vector<CopiedSnapshot> copied_;
  DamagedSnapshots damage_;
  bool is_unbroken_ = options_.refs.empty();  ///< Whether every snapshot so far has been copied.
  std::optional<CopyMark> mark_;
  // These members hold the destination's ids.
  std::map<std::string, SnapshotId> last_on_branch_;
  std::set<SnapshotId> sound_;
};

}  // namespace

std::vector<CopiedSnapshot> copy_snapshots(const OpenStore& source, const OpenStore& destination,
                                           const CopyOptions& options) {
  if (options.branch) {
    check_ref_name(*options.branch);
  }
  Copier copier(source, destination, options);
  copier.run();
  return copier.take_result();
}

}  // namespace ckptdb::engine
