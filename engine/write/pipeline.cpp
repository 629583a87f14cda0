#include "write/pipeline.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/workers.hpp"
#include "write/save_policy.hpp"

namespace ckptdb::engine {
namespace {

/// A worker that waits for the disk leaves its core idle, and a disk needs several requests in
/// flight. Each worker also makes a segment, so a write gets more workers only once it is large.
constexpr std::uint64_t kLargeWrite = 32 * kMiB;
constexpr unsigned kFewestWriters = 8;

/// Finds tables and pages in the parent, and scrubs any that are due before the commit builds on
/// them.
class ParentFinder final : public PageFinder {
 public:
  ParentFinder(const OpenStore& store, const WriteSettings& settings, const SavePolicy& policy,
               PageReader& reader, PageNeeds& needs)
      : parent_(settings.parent),
        encoding_(settings.encoding),
        policy_(policy),
        reader_(reader),
        scrubber_(store, settings.scrub_turns),
        needs_(needs) {}

  /// Gives the table the parent's pages in the same place, before its own hashes are all known.
  void guess_neighbours(OpenTable& table) {
    std::optional<TableRef> other;
    (void)damage_in([&] { other = parent_.find_same_place(table); });
    table.guessed = other && try_read_neighbours(table, *other) ? &other->listed() : nullptr;
  }

  std::optional<PageTable> find_table(const TableKey& key, OpenTable& table) override {
    const PageTable* equal = table.edit ? table.edit->origin : search(key, table);
    const auto* stored = std::get_if<StoredTable>(equal);
    if (equal == nullptr || (stored != nullptr && !parent_.can_share(stored->extent)) ||
        !std::ranges::all_of(table.neighbours, [&](const Page& page) {
          return parent_.can_share(page, encoding_);
        })) {
      return std::nullopt;
    }
    needs_.count(stored, table.neighbours);
    return *equal;
  }

  std::optional<Page> find_page(const OpenTable& table, std::size_t at) override {
    const Page* earlier = table.neighbour_of(at);
    return earlier != nullptr && earlier->hash == table.pages[at].hash &&
                   parent_.can_share(*earlier, encoding_)
               ? std::optional(*earlier)
               : std::nullopt;
  }

 private:
  bool try_read_neighbours(OpenTable& table, const TableRef& other) {
    table.neighbours.clear();
    table.early_patches.clear();
    return !damage_in([&] { table.neighbours = read_neighbours(table, other, reader_); });
  }

  /// Sets the neighbours: the pages of an equal table in any tensor, or else the pages in the same
  /// place. Returns the equal table if no damage was met in it.
  const PageTable* search(const TableKey& key, OpenTable& table) {
    const auto equal = parent_.find_equal(key);
    bool is_readable = true;
    if (equal && (table.guessed == nullptr || equal->listed() != *table.guessed)) {
      is_readable = try_read_neighbours(table, *equal);
    } else if (table.guessed == nullptr) {
      guess_neighbours(table);
    }
    // Only what may be built on is scrubbed, so a save in which everything changes reads nothing.
    std::vector<std::size_t> due;
    for (std::size_t at = 0; at < table.neighbours.size(); ++at) {
      if (scrubber_.turns().is_due(table.neighbours[at]) &&
          (policy_.can_keep(table, at) || policy_.may_build_on(table, at))) {
        due.push_back(at);
      }
    }
    table.unusable = scrubber_.failures_among(table, table.neighbours, due);
    const bool is_whole = is_readable && table.neighbours.size() == table.pages.size();
    return equal && is_whole && table.unusable.empty() && scrubber_.passes(*equal)
               ? &equal->listed()
               : nullptr;
  }

  const ParentPages& parent_;
  Encoding encoding_;
  const SavePolicy& policy_;
  PageReader& reader_;
  Scrubber scrubber_;
  PageNeeds& needs_;
};

/// Takes consecutive jobs through the pipeline, on one thread.
class BatchWriter {
 public:
  BatchWriter(const OpenStore& store, const WriteSettings& settings, Classifier& classifier,
              WriterPool& pool, OpenSegments& files)
      : classifier_(classifier),
        policy_(settings.parent, settings.encoding),
        writer_(pool, files, files),
        finder_(store, settings, policy_, writer_.destination(), needs_) {}

  void write(const TableJob& job) {
    OpenTable table{job};
    if (job.page_count() > 1) {
      table.once_hashed = [this](OpenTable& open, std::size_t at) {
        if (at == 0) {
          finder_.guess_neighbours(open);
        }
        policy_.patch_early(open, at, writer_);
      };
    }
    with_context(
        [&] { return table.edit ? "cannot commit " + quote_node(job.record->info.name) : ""; },
        [&] { run_stages(table); });
  }

  [[nodiscard]] std::uint64_t take_bytes_stored() { return writer_.take_bytes_stored(); }

  /// Page tables go last, so that they do not come between the pages of a tensor. Returns what
  /// reading the jobs' pages takes.
  const PageNeeds& finish() {
    for (const auto& [result, digest, encoded] : unwritten_) {
      needs_.count(&result->emplace<StoredTable>(writer_.append_table(encoded, digest)), {});
    }
    return needs_;
  }

 private:
  void run_stages(OpenTable& table) {
    table.source->describe(table, writer_.source());
    const TableKey key(table, digest_of(table.pages));
    if (classifier_.try_share_table(key, table, finder_)) {
      return;
    }
    classifier_.share_pages(table, finder_);
    table.source->prefetch(table, writer_.source());
    writer_.begin_job();
    policy_.store({&table, 1}, writer_);

    needs_.count(nullptr, table.pages);
    if (table.pages.size() == 1) {
      *table.result = std::move(table.pages[0]);
    } else {
      unwritten_.push_back({table.result, key.digest, encode_page_table(table.pages)});
    }
  }

  struct Unwritten {
    PageTable* result;
    Hash digest;
    Bytes encoded;
  };

  Classifier& classifier_;
  SavePolicy policy_;
  PageWriter writer_;
  PageNeeds needs_;
  ParentFinder finder_;
  std::vector<Unwritten> unwritten_;
};

}  // namespace

WrittenTables write_tables(std::span<const TableJob> jobs, Lease& lease,
                           const WriteSettings& settings) {
  const OpenStore& store = lease.store();
  std::vector<std::uint64_t> costs(jobs.size());
  std::ranges::transform(jobs, costs.begin(),
                         [](const TableJob& job) { return job.source->cost_of(job); });

  Classifier classifier(settings.duplicates, jobs.size());
  WriterPool pool(lease);
  OpenSegments files(store, ReadPattern::Scattered);
  std::mutex mutex;
  WrittenTables written;
  std::atomic<std::uint64_t> stored = 0;
  // Even a small save waits for a bucket, as it scrubs and reads page tables.
  Workers workers(store.options.threads, settings.progress, store.is_bucket() ? kFewestWriters : 1);
  workers.run(costs, [&](Batch batch) {
    BatchWriter writer(store, settings, classifier, pool, files);
    for (std::size_t at = batch.first; at < batch.last; ++at) {
      writer.write(jobs[at]);
      workers.finished(costs[at]);
      const std::uint64_t bytes = writer.take_bytes_stored();
      if (bytes != 0 && (stored += bytes) >= kLargeWrite) {
        workers.grow_to(kFewestWriters);
      }
    }
    const PageNeeds& needs = writer.finish();
    const std::scoped_lock lock(mutex);
    written.needs.add(needs);
  });
  classifier.copy_duplicate_tables();

  const SegmentSizes created = pool.finish();
  if (!created.empty()) {
    store.segments->sync_names();
  }
  written.needs.set_sizes([&](SegmentId segment) {
    const auto is_new = created.find(segment);
    return is_new != created.end() ? is_new->second : settings.parent.size_of(segment);
  });
  for (const auto& [segment, size] : created) {
    written.bytes += size;
  }
  return written;
}

void WrittenTables::add(const WrittenTables& other) {
  bytes += other.bytes;
  needs.add(other.needs);
}

}  // namespace ckptdb::engine
