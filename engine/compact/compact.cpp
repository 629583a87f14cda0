#include "compact/compact.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "compact/contents.hpp"
#include "compact/policies.hpp"
#include "compact/replacements.hpp"
#include "compact/rewrite.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"
#include "maintain/page_checker.hpp"
#include "maintain/usage.hpp"

namespace ckptdb::engine {
namespace {

class Compactor {
 public:
  Compactor(const OpenStore& store, const CompactOptions& options)
      : store_(store), options_(options) {}

  CompactReport run() {
    report_.bytes_before = measure_files(store_).all;
    clean_up();
    if (!options_.drop.empty()) {
      check_refs();
      for_each_snapshot(plan_.order(), [&](const Pin& snapshot) { drop_from(*snapshot); });
      publish();
    }
    const std::vector<SnapshotId> new_refs = plan_.to_make_raw();
    meter_.expect(plan_.logical_bytes(new_refs) + plan_.logical_bytes(plan_.order()));
    make_raw(new_refs);
    shrink();
    clean_up();
    return finish();
  }

 private:
  void clean_up() const { store_.history->clean_up(store_, std::nullopt); }

  /// A damaged snapshot stays as it is, and must not stop the work on the others.
  void for_each_snapshot(const std::vector<SnapshotId>& ids, const std::function<void(Pin)>& work) {
    for (const SnapshotId id : ids) {
      bool is_there = true;
      const bool is_sound = damage_.attempt(id, [&] {
        if (Pin snapshot = plan_.pin(id)) {
          is_there = unless_removed([&] { work(std::move(snapshot)); });
        }
      });
      if (!is_sound || !is_there) {
        plan_.remove(id);
      }
      publish_if_due();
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

  void drop_from(const PinnedSnapshot& snapshot) {
    const SnapshotId id = snapshot.info().id;
    const auto rest = plan_.has_ref(id)
                          ? std::nullopt
                          : ManifestContents::without(snapshot.manifest(), options_.drop);
    if (rest) {
      replace_manifest(snapshot, *rest, /*needs_no_ref=*/true);
      unpublished_.manifests[id] = rest->count_missing(snapshot.manifest());
      replacements_.keep_old_segments();
    }
  }

  /// Makes new heads and tags raw, which is the only work that may make the store larger.
  void make_raw(const std::vector<SnapshotId>& new_refs) {
    const std::set<SegmentId> none;
    const RawPolicy raw(none);
    known_.emplace(store_);
    // The heads and tags that are raw already have tables to share.
    for_each_snapshot(new_refs.empty() ? new_refs : plan_.raw_already(), [&](const Pin& snapshot) {
      known_->begin_snapshot(snapshot->info().id);
      for (const TableRef& table : tables_of(snapshot->manifest().records())) {
        known_->add(table);
      }
    });
    for_each_snapshot(new_refs, [&](Pin snapshot) { rewrite(std::move(snapshot), raw); });
    publish();
  }

  /// Changes that are given up take any gains among them along. A pass from what has been published
  /// may get those, and ends as a second compaction would: with nothing to publish.
  void shrink() {
    must_save_space_ = true;
    constexpr int kMostPasses = 5;
    for (int pass = 0; pass < kMostPasses; ++pass) {
      const std::uint64_t published_before = changes_published_;
      run_rounds(/*is_expected=*/pass == 0);
      publish_unless_larger();
      const bool gives_up = !std::exchange(unpublished_, {}).manifests.empty();
      replacements_.discard();
      if (!gives_up || changes_published_ == published_before) {
        break;
      }
      plan_.forget_unpublished();
      clean_up();
    }
  }

  /// With `is_expected`, the meter's total includes the first round already.
  void run_rounds(bool is_expected) {
    // A round can leave waste that it could not foresee: among pages, and after that among tables.
    constexpr int kMostRounds = 5;
    for (int round = 0; round < kMostRounds; ++round) {
      const StoreStatistics statistics(store_, plan_, meter_);
      if (round > 0 && statistics.wasteful().empty() && plan_.are_all_compacted()) {
        break;
      }
      meter_.expect(round == 0 && is_expected ? 0 : plan_.logical_bytes(plan_.order()));
      known_.emplace(store_);
      const RawPolicy raw(statistics.wasteful());
      for_each_snapshot(plan_.order(), [&](Pin snapshot) {
        const SnapshotId id = snapshot->info().id;
        const DeltaPolicy deltas(statistics, plan_.is_compacted(id), plan_.was_ever_compacted(id));
        plan_.stays_raw(id) ? rewrite(std::move(snapshot), raw)
                            : rewrite(std::move(snapshot), deltas);
      });
    }
  }

  void rewrite(Pin snapshot, const RewritePolicy& policy) {
    const SnapshotId id = snapshot->info().id;
    const std::uint64_t step_bytes = options_.step_bytes.value_or(
        std::max(1024 * kMiB, logical_bytes(snapshot->manifest()) / 64));
    ManifestContents contents = ManifestContents::of(snapshot->manifest());
    snapshot = plan_.pin(id);  // Pin afresh, to free the records that the old pin has cached.
    const Pin reference = snapshot ? plan_.pin_reference_of(id) : nullptr;
    const bool needs_no_ref = !options_.archive && snapshot && !plan_.stays_raw(id);
    Rewrite rewrite(contents, {store_, store_, policy, *known_,
                               reference ? &reference->manifest() : nullptr, meter_, 2});
    known_->begin_snapshot(id);
    while (snapshot) {
      const std::uint64_t room = step_bytes - std::min(step_bytes, unpublished_.bytes_written);
      const RewriteStep step = rewrite.step(replacements_.lease(), room);
      check(step);
      if (!step.changed.empty()) {
        replace_manifest(*snapshot, contents, needs_no_ref);
        unpublished_.bytes_written += step.bytes_written;
        unpublished_.work += step.bytes_stored;
      }
      if (rewrite.is_done() && !plan_.is_compacted(id)) {
        replacements_.add_form(plan_.manifest_of(id), plan_.form_for(id), needs_no_ref);
        plan_.set_compacted(id);
      }
      replacements_.keep_old_segments();
      known_->release();
      std::ranges::for_each(step.tables, [&](const TableRef& table) { known_->add(table); });
      if (rewrite.is_done() && unpublished_.bytes_written < step_bytes) {
        return;
      }
      // The spare disk that a compaction may use is full, so old bytes have to go if any can.
      snapshot = nullptr;
      unpublished_.bytes_written = 0;
      publish_unless_larger();
      snapshot = rewrite.is_done() ? nullptr : plan_.pin(id);
    }
  }

  /// Reads, as any reader will, every page that the step has given other layers.
  void check(const RewriteStep& step) {
    const Progress other_half = meter_.part(divide_up(step.bytes_in_all, 2));
    for (const auto& [record, error] : checker_.check(store_, step.changed, other_half)) {
      fail_in(quote_node(record->info.name) + " does not read back", error);
    }
  }

  void replace_manifest(const PinnedSnapshot& snapshot, const ManifestContents& contents,
                        bool needs_no_ref) {
    const SnapshotId id = snapshot.info().id;
    const Manifest& old = snapshot.manifest();
    const ManifestBody body = contents.encode(store_);
    replacements_.add_manifest(
        plan_.manifest_of(id),
        encode_manifest_header(store_.uuid, old.summary(), body.sections, old.effects()), body,
        needs_no_ref);
    unpublished_.manifests.try_emplace(id, 0);
    unpublished_.work += kMiB;
  }

  /// Publishing and clean-up go through the whole history, so the longer that is, the more work
  /// comes between them.
  void publish_if_due() {
    constexpr std::uint64_t kWorkForEachSnapshot = 128 * kKiB;
    if (unpublished_.work > plan_.size() * kWorkForEachSnapshot) {
      unpublished_.work = 0;
      publish_unless_larger();
    }
  }

  /// A change that would take more room may yet save some, once older snapshots are rewritten too.
  void publish_unless_larger() {
    if (!must_save_space_ || unpublished_.manifests.empty() || plan_.growth_if_published() <= 0) {
      publish();
    }
  }

  void publish() {
    const Unpublished changes = std::exchange(unpublished_, {});
    for (const auto& [id, listed] : replacements_.publish()) {
      ++changes_published_;
      if (!listed) {
        plan_.remove(id);
        known_ ? known_->forget_snapshot(id) : void();
      } else if (changes.manifests.contains(id)) {
        plan_.set_generation(id, listed->generation);
        rewritten_.insert(id);
        report_.tensors_dropped += changes.manifests.at(id);
      }
    }
    if (!changes.manifests.empty()) {
      clean_up();
    }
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

  struct Unpublished {
    /// The snapshots that have a new manifest, with the number of tensors that it drops.
    std::map<SnapshotId, std::uint64_t> manifests;
    std::uint64_t bytes_written = 0;
    std::uint64_t work = 0;  ///< In plain bytes, since publishing was last considered.
  };

  const OpenStore& store_;
  const CompactOptions& options_;
  Hold turn_ = store_.history->wait_to_rewrite(store_);
  Replacements replacements_{store_};
  CompactionPlan plan_{store_, options_.archive, &replacements_};
  ProgressMeter meter_{options_.progress};
  PageChecker checker_{150'000};
  std::optional<KnownPages> known_;
  Unpublished unpublished_;
  std::uint64_t changes_published_ = 0;
  bool must_save_space_ = false;
  std::set<SnapshotId> rewritten_;
  DamagedSnapshots damage_;
  CompactReport report_;
};

}  // namespace

CompactReport compact(const OpenStore& store, const CompactOptions& options) {
  return options.dry_run ? estimate_compaction(store, options) : Compactor(store, options).run();
}

}  // namespace ckptdb::engine
