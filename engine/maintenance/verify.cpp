#include "maintenance/verify.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "format/segment.hpp"
#include "index/index_history.hpp"
#include "index/update.hpp"
#include "io/folder.hpp"
#include "maintenance/page_checker.hpp"
#include "read/pinned_snapshot.hpp"

namespace ckptdb::engine {
namespace {

/// An index that is merely behind is no damage: a crash leaves one, and the next writer mends it.
void compare_index(const StoreFolder& store, const LmdbTransaction& transaction) {
  const IndexHistory index(transaction);
  const Refs refs = index.refs();
  if (!index.is_current(store.layout, store.open_catalog())) {
    return;
  }
  const FileHistory files(store, replay_catalog(store, index.next_id()));
  const auto agrees = [&](const HistoryEntry& entry) {
    return !entry.is_described || index.find_snapshot(entry.info.id) == entry;
  };
  const auto finds = [&](const auto& ref) { return index.find_ref(ref.first) == ref.second; };
  if (refs != files.refs() || index.snapshots().size() != files.catalog().snapshots.size() ||
      !std::ranges::all_of(refs, finds) || !std::ranges::all_of(files.snapshots(), agrees)) {
    throw IndexUnusable("it disagrees with the files");
  }
}

class Verifier {
 public:
  Verifier(const StoreFolder& store, const VerifyOptions& options)
      : store_(store), options_(options) {}

  VerifyReport run() {
    if (options_.check_index) {
      check_index();
    }
    const std::vector<ManifestId> manifests = list_manifests();
    for (const ManifestId id : manifests) {
      note(damage_in([&] { check_snapshot(id, manifests.size()); }), id.snapshot);
      ++report_.snapshots;
    }
    if (store_.options.mode == Mode::Append && !pages_.damaged().empty()) {
      if (damage_in([&] { record_damage(); })) {
        note("the damaged pages could not be recorded, so saves may still share them; " +
             store_.advise_repair() + ", and then verify again");
      }
    }
    for (auto& entry : damaged_) {
      report_.damaged.push_back(std::move(entry.second));
    }
    return std::move(report_);
  }

 private:
  void note(const std::string& problem) {
    if (std::ranges::find(report_.problems, problem) == report_.problems.end()) {
      report_.problems.push_back(problem);
    }
  }

  void note(const std::optional<Error>& damage, SnapshotId snapshot = 0) {
    if (damage) {
      note(snapshot == 0 ? damage->what()
                         : fmt::format("snapshot {}: {}", snapshot, damage->what()));
    }
  }

  void check_index() {
    // Without the lock the index cannot be read safely, and no reader here is using it.
    const auto lock = StoreLock::try_shared(store_);
    try {
      note(!lock ? std::nullopt : damage_in([&] {
        LmdbTransaction::read(store_.layout.index(), [&](const LmdbTransaction& transaction) {
          compare_index(store_, transaction);
        });
      }));
    } catch (const IndexUnusable& error) {
      note(fmt::format("the index cannot be used ({}); {}", error.what(), store_.advise_repair()));
    }
  }

  /// If the history cannot be told, whatever manifests there are still get checked.
  std::vector<ManifestId> list_manifests() {
    std::vector<ManifestId> ids;
    const auto damage = damage_in([&] {
      for (const auto& [id, entry] : replay_catalog(store_).snapshots) {
        ids.push_back({id, entry.generation});
      }
    });
    note(damage);
    for (const std::string& name :
         damage ? list_folder(store_.layout.snapshots()) : std::vector<std::string>()) {
      if (const auto id = parse_manifest_name(name)) {
        ids.push_back(*id);
      }
    }
    std::ranges::sort(ids);
    return ids;
  }

  void check_snapshot(ManifestId id, std::uint64_t count) {
    const auto snapshot = PinnedSnapshot::open_unless_removed(store_, id);
    if (!snapshot) {
      return;
    }
    const Manifest& manifest = snapshot->manifest();
    // Progress counts snapshots in bytes of this one, since what they share is not known ahead.
    const Progress progress = [&](std::uint64_t done, std::uint64_t total) {
      if (options_.progress) {
        options_.progress(report_.snapshots * total + done, count * total);
      }
    };
    for (const TensorTable* table : {&manifest.tensors(), &manifest.attachments()}) {
      const auto records = table->all();
      const auto findings = pages_.check(store_, tables_of(records), progress);
      for (const TensorRecord* record : records) {
        if (const auto found = findings.find(&table->holder_of(*record)); found != findings.end()) {
          const std::string& name = record->info.name;
          damaged_.try_emplace(name, DamagedTensor{name, {}, found->second.what()})
              .first->second.snapshots.push_back(id.snapshot);
        }
      }
    }
    for (const auto& use : manifest.read_segments()) {
      if (segments_.insert(use.first).second) {
        note(damage_in([&] { check_segment(use.first, use.second.size); }));
      }
    }
    (void)manifest.read_tree();
  }

  void check_segment(SegmentId id, std::uint64_t size) const {
    const File file = open_listed_file(store_.layout.segment(id));
    if (file.size() != size) {
      fail(ErrorCode::Corruption, "{} has {} bytes, and was written with {}",
           cite(file.path().native()), file.size(), size);
    }
    (void)read_segment_footer(file, id);
  }

  void record_damage() const {
    Update(store_).amend([&](const FileHistory& /*before*/, Catalog& after) {
      after.damaged.insert(pages_.damaged().begin(), pages_.damaged().end());
      // What is in a segment that is gone matters only while a snapshot still needs it.
      std::erase_if(after.damaged, [&](const Extent& extent) {
        return !pages_.damaged().contains(extent) &&
               !size_if_present(store_.layout.segment(extent.segment));
      });
    });
  }

  const StoreFolder& store_;
  const VerifyOptions& options_;
  PageChecker pages_{1'000'000};  // 250 to 500 GB of pages, in at most 100 MB.
  std::set<SegmentId> segments_;
  std::map<std::string, DamagedTensor> damaged_;
  VerifyReport report_;
};

}  // namespace

VerifyReport verify(const StoreFolder& store, const VerifyOptions& options) {
  return Verifier(store, options).run();
}

}  // namespace ckptdb::engine
