#include "compact/compact.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "compact/contents.hpp"
#include "compact/policies.hpp"
#include "compact/rewrite.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"
#include "history/clean_up.hpp"
#include "history/store_lock.hpp"
#include "maintain/page_checker.hpp"
#include "maintain/usage.hpp"

namespace ckptdb::engine {
namespace {

class Compactor {
 public:
  Compactor(const StoreFolder& store, const CompactOptions& options)
      : store_(store), options_(options) {}

  CompactReport run() {
    report_.bytes_before = measure_files(store_).all;
    reclaim();
    if (!options_.drop.empty()) {
      check_refs();
      for_each_snapshot([&](Pin snapshot) { drop_from(std::move(snapshot)); });
    }
    // A round can leave waste that it could not foresee: among pages, and after that among tables.
    constexpr int kMostRounds = 5;
    for (int round = 0; round < kMostRounds; ++round) {
      const StoreStatistics statistics(store_, plan_, meter_);
      if (round > 0 && statistics.wasteful().empty() && plan_.are_all_compacted()) {
        break;
      }
      meter_.expect(statistics.logical_bytes());
      KnownPages known(store_);
      for_each_snapshot([&](Pin snapshot) { rewrite(std::move(snapshot), statistics, known); });
    }
    reclaim();
    return finish();
  }

 private:
  /// A damaged snapshot stays as it is, and must not stop the work on the others.
  void for_each_snapshot(const std::function<void(Pin)>& work) {
    for (const SnapshotId id : plan_.order()) {
      const bool is_sound = damage_.attempt(id, [&] {
        if (Pin snapshot = plan_.pin(id)) {
          work(std::move(snapshot));
        }
      });
      if (!is_sound) {
        plan_.remove(id);
      }
      meter_.advance();
    }
  }

  /// Checks heads and tags: if they are damaged, a drop might remove the last sound state.
  void check_refs() {
    for (const SnapshotId id : plan_.order()) {
      if (const Pin snapshot = plan_.has_ref(id) ? plan_.pin(id) : nullptr) {
        const auto tables = tables_of(snapshot->manifest().tensors().all());
        for (const auto& [record, error] : checker_.check(store_, tables, meter_.part(0))) {
          fail_in("nothing was dropped, because " + snapshot->describe(record->info.name), error);
        }
      }
    }
  }

  void drop_from(Pin snapshot) {
    const Manifest& manifest = snapshot->manifest();
    const auto rest = plan_.has_ref(snapshot->info().id)
                          ? std::nullopt
                          : ManifestContents::without(manifest, options_.drop);
    if (!rest) {
      return;
    }
    const std::uint64_t dropped = rest->count_missing(manifest);
    std::optional<Lease> lease;
    if (replace_manifest(snapshot, *rest, lease, {.of = {}, .needs_no_ref = true})) {
      report_.tensors_dropped += dropped;
      reclaim_if_due(0);
    }
  }

  void rewrite(Pin snapshot, const StoreStatistics& statistics, KnownPages& known) {
    const SnapshotId id = snapshot->info().id;
    const std::uint64_t step_bytes = options_.step_bytes.value_or(
        std::max(1024 * kMiB, logical_bytes(snapshot->manifest()) / 64));
    ManifestContents contents = ManifestContents::of(snapshot->manifest());
    snapshot = plan_.pin(id);  // Pin afresh, to free the records that the old pin has cached.
    if (!snapshot) {
      return;
    }
    const Pin reference = plan_.pin_reference_of(id);
    const RawPolicy raw(statistics.wasteful());
    const DeltaPolicy deltas(statistics, plan_.is_compacted(id), plan_.was_ever_compacted(id));
    Rewrite rewrite(
        contents,
        {store_, store_, plan_.stays_raw(id) ? static_cast<const RewritePolicy&>(raw) : deltas,
         known, reference ? &reference->manifest() : nullptr, meter_, 2, step_bytes});
    known.begin_snapshot(id);
    do {
      std::optional<Lease> lease;
      const RewriteStep step = rewrite.step(lease);
      check(step);
      if (!publish_step(snapshot, contents, lease, step, rewrite.is_done())) {
        return;
      }
      lease.reset();
      known.release();
      std::ranges::for_each(step.tables, [&](const TableRef& table) { known.add(table); });
      if (!step.changed.empty()) {
        reclaim_if_due(step.bytes_stored);
      }
    } while (!rewrite.is_done());
  }

  /// Reads, as any reader will, every page that the step has given other layers.
  void check(const RewriteStep& step) {
    const Progress other_half = meter_.part(divide_up(step.bytes_in_all, 2));
    for (const auto& [record, error] : checker_.check(store_, step.changed, other_half)) {
      fail_in(quote_node(record->info.name) + " does not read back", error);
    }
  }

  bool publish_step(Pin& snapshot, const ManifestContents& contents, std::optional<Lease>& lease,
                    const RewriteStep& step, bool is_last) {
    const SnapshotId id = snapshot->info().id;
    Replacement replacement{.of = plan_.manifest_of(id),
                            .needs_no_ref = !options_.archive && !plan_.stays_raw(id)};
    if (is_last && !plan_.is_compacted(id)) {
      replacement.compacted_form = plan_.form_for(id);
    }
    if (!step.changed.empty()) {
      return replace_manifest(snapshot, contents, lease, std::move(replacement));
    }
    return !replacement.compacted_form || list(replacement);
  }

  /// Moves the pin to the new manifest. Returns false if the snapshot has left the plan.
  bool replace_manifest(Pin& snapshot, const ManifestContents& contents,
                        std::optional<Lease>& lease, Replacement replacement) {
    const SnapshotId id = snapshot->info().id;
    const Manifest& old = snapshot->manifest();
    const ManifestBody body = contents.encode(store_);
    replacement.of = plan_.manifest_of(id);
    replacement.manifest.emplace(NextGeneration{
        lease ? *lease : lease.emplace(store_),
        encode_manifest_header(store_.uuid, old.summary(), body.sections, old.effects()), body});
    if (!list(replacement)) {
      return false;
    }
    rewritten_.insert(id);
    snapshot = plan_.pin(id);
    return snapshot != nullptr;
  }

  bool list(const Replacement& replacement) {
    const auto listed = publish_replacement(store_, replacement);
    listed ? plan_.update(replacement.of.snapshot, *listed) : plan_.remove(replacement.of.snapshot);
    return listed.has_value();
  }

  /// Clean-up reads every manifest, so in a long history it runs only after several small steps.
  void reclaim_if_due(std::uint64_t bytes) {
    constexpr std::uint64_t kBytesForEachManifest = 64 * kKiB;
    unreclaimed_ += std::max(bytes, kMiB);
    if (unreclaimed_ >= plan_.size() * kBytesForEachManifest) {
      reclaim();
    }
  }

  void reclaim() {
    clean_up(store_);
    unreclaimed_ = 0;
  }

  CompactReport finish() {
    damage_.fail_if_any(
        "the others are compacted. It may lie in another snapshot's copy of a page, so run ckptdb "
        "verify to see where, and then compact again");
    const FileBytes after = measure_files(store_);
    report_.bytes_after = after.all;
    report_.bytes_held = after.unlisted;
    report_.rewritten.assign(rewritten_.begin(), rewritten_.end());
    return std::move(report_);
  }

  const StoreFolder& store_;
  const CompactOptions& options_;
  StoreLock turn_ = StoreLock::for_rewriting(store_);
  CompactionPlan plan_{store_, options_.archive};
  ProgressMeter meter_{options_.progress};
  PageChecker checker_{150'000};
  std::uint64_t unreclaimed_ = 0;
  std::set<SnapshotId> rewritten_;
  DamagedSnapshots damage_;
  CompactReport report_;
};

}  // namespace

CompactReport compact(const StoreFolder& store, const CompactOptions& options) {
  return options.dry_run ? estimate_compaction(store, options) : Compactor(store, options).run();
}

}  // namespace ckptdb::engine
