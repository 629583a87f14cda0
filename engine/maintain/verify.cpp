#include "maintain/verify.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "format/segment.hpp"
#include "history/folder_files.hpp"
#include "history/index_history.hpp"
#include "history/pinned_snapshot.hpp"
#include "history/publish.hpp"
#include "maintain/page_checker.hpp"

namespace ckptdb::engine {
namespace {

std::set<Extent> recorded_damage_if_readable(const OpenStore& store) {
  std::set<Extent> recorded;
  (void)damage_in([&] { recorded = read_recorded_damage(store); });
  return recorded;
}

class Verifier {
 public:
  Verifier(const OpenStore& store, const VerifyOptions& options)
      : store_(store), options_(options) {}

  VerifyReport run(const std::set<SnapshotId>& skipped) {
    store_.history->forget_manifests();
    if (options_.check_index && !store_.is_bucket()) {
      note_index_damage();
    }
    std::vector<ManifestId> manifests = list_manifests();
    std::erase_if(manifests, [&](ManifestId id) { return skipped.contains(id.snapshot); });
    for (const ManifestId id : manifests) {
      note(damage_in([&] { unless_removed([&] { check_snapshot(id, manifests.size()); }); }),
           id.snapshot);
      ++report_.snapshots;
    }
    if (store_.options.mode == Mode::Append && !pages_.damaged().empty()) {
      // If this fails, the notes that the reads have left still stand.
      (void)damage_in([&] { record_in_catalog(); });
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

  void note_index_damage() {
    try {
      note(damage_in([&] { check_index(store_); }));
    } catch (const IndexUnusable& error) {
      note(fmt::format("the index cannot be used ({}); {}", error.what(), store_.advise_repair()));
    }
  }

  /// If the catalog or its log is damaged, whatever manifests there are still get checked.
  std::vector<ManifestId> list_manifests() {
    std::vector<ManifestId> ids;
    if (const auto damage =
            damage_in([&] { ids = store_.history->read_catalog(store_).manifests(); })) {
      note(damage);
      ids = store_.history->list_manifests(store_);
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
    // Progress takes every snapshot to be as large as this one, since sharing is not known ahead.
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
    manifest.check_optional_tables();
  }

  void check_segment(SegmentId id, std::uint64_t size) const {
    const auto file = store_.segments->open(id, ReadPattern::Checking);
    if (file->size() != size) {
      fail(ErrorCode::Corruption, "{} has {} bytes, and was written with {}",
           quote(file->path().native()), file->size(), size);
    }
    (void)read_segment_footer(*file, id);
  }

  void record_in_catalog() const {
    amend_catalog(store_, [&](const FileHistory& /*before*/, Catalog& after) {
      after.damaged.insert(pages_.damaged().begin(), pages_.damaged().end());
    });
  }

  const OpenStore& store_;
  const VerifyOptions& options_;
  /// Remembers 250 to 500 GB of pages, in at most 100 MB.
  PageChecker pages_{1'000'000, recorded_damage_if_readable(store_)};
  std::set<SegmentId> segments_;
  std::map<std::string, DamagedTensor> damaged_;
  VerifyReport report_;
};

}  // namespace

VerifyReport verify(const OpenStore& store, const VerifyOptions& options,
                    const std::set<SnapshotId>& skipped) {
  return Verifier(store, options).run(skipped);
}

void check_index(const OpenStore& store) {
  if (!IndexFile::is_present(store.layout)) {
    return;
  }
  std::optional<IndexHistory> index;
  try {
    index.emplace(store.layout);
  } catch (const IndexUnusable&) {
    // A writer on a full disk may have removed the index just now.
    if (IndexFile::is_present(store.layout)) {
      throw;
    }
    return;
  }
  index->check_pages();
  const CatalogFile catalog = open_catalog(store);
  if (index->stamp().catalog != catalog.fingerprint()) {
    return;
  }
  const FileHistory files(store, replay_catalog(store, index->next_id()));
  if (files.next_id() != index->next_id() || !catalog.is_current()) {
    return;
  }
  const auto agree = [](const HistoryEntry& truth, const HistoryEntry& copy) {
    return !truth.is_described || truth == copy;
  };
  // The manifests are read last, and a writer may have replaced a manifest meanwhile.
  if ((index->refs() != files.refs() ||
       !std::ranges::equal(files.snapshots(), index->snapshots(), agree)) &&
      catalog.is_current()) {
    throw IndexUnusable("it disagrees with the files");
  }
}

}  // namespace ckptdb::engine
