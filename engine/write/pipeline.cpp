#include "write/pipeline.hpp"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/workers.hpp"
#include "write/page_writer.hpp"

namespace ckptdb::engine {
namespace {

/// How a commit stores a page that it cannot share: as a patch on the parent's if few words have
/// changed, and else whole.
class SavePolicy final : public PagePolicy {
 public:
  SavePolicy(const ParentPages& parent, Encoding encoding) : parent_(parent), encoding_(encoding) {}

  void store(std::span<OpenTable> tables, PageWriter& writer) const override {
    for (OpenTable& table : tables) {
      PatchTries tries;
      for (const std::size_t at : table.unshared) {
        table.change_of(at) == PageChange::None ? store_page(table, at, writer, tries)
                                                : store_edited_page(table, at, writer);
      }
    }
  }

  /// Whether the page equals its neighbour, whose layers can stay in place except for any patches.
  [[nodiscard]] bool can_keep(const OpenTable& table, std::size_t at) const {
    const Page* earlier = table.neighbour_of(at);
    return earlier != nullptr && earlier->hash == table.pages[at].hash &&
           parent_.can_keep(*earlier, encoding_);
  }

  /// The most bytes that a patch on the page's neighbour may take. Zero if none is worth a try.
  [[nodiscard]] std::uint64_t room_for_patch(const OpenTable& table, std::size_t at) const {
    const Page* earlier = table.neighbour_of(at);
    const bool may_be_small = earlier != nullptr && earlier->hash != table.pages[at].hash &&
                              !table.is_all_zero(at) &&
                              (table.edit || look_alike(earlier->sample, table.pages[at].sample));
    return may_be_small && encoding_ != Encoding::Raw && parent_.can_keep(*earlier, encoding_)
               ? engine::room_for_patch(*earlier, table, at)
               : 0;
  }

 private:
  /// Pages can look alike and yet differ too much for a patch. Each success earns another try.
  struct PatchTries {
    int left = 3;
    bool has_read_ahead = false;
  };

  /// Damage to the neighbour only means that the page is written whole.
  void store_page(OpenTable& table, std::size_t at, PageWriter& writer, PatchTries& tries) const {
    bool is_stored = false;
    succeeds_undamaged([&] {
      if (can_keep(table, at)) {
        table.pages[at].layers = kept_layers(table, at, writer);
        is_stored = true;
      } else {
        is_stored = try_patch_if_promising(table, at, writer, tries);
      }
    });
    if (!is_stored) {
      // A page that changes throughout at every save will not be read back to make a patch.
      const Page* earlier = table.neighbour_of(at);
      const bool is_rewritten =
          earlier != nullptr && !look_alike(earlier->sample, table.pages[at].sample);
      writer.write_whole(table, at, encoding_ == Encoding::Packed,
                         is_rewritten ? Caching::Bypass : Caching::Keep);
    }
  }

  /// The neighbour is always read and checked, or damage to it would get a new checksum.
  void store_edited_page(OpenTable& table, std::size_t at, PageWriter& writer) const {
    const auto before = writer.destination().view(table.neighbours[at], table.size_of(at));
    const bool is_flattened = table.change_of(at) == PageChange::Flatten;
    const std::uint64_t room = is_flattened ? 0 : room_for_patch(table, at);
    if (room == 0 || !try_patch(table, at, before, room, writer)) {
      writer.write_whole(table, at, encoding_ == Encoding::Packed && !is_flattened, Caching::Keep);
    }
  }

  bool try_patch_if_promising(OpenTable& table, std::size_t at, PageWriter& writer,
                              PatchTries& tries) const {
    const std::uint64_t room = tries.left > 0 ? room_for_patch(table, at) : 0;
    if (room == 0) {
      return false;
    }
    --tries.left;
    std::span<std::byte> before;
    if (damage_in(
            [&] { before = writer.destination().view(table.neighbours[at], table.size_of(at)); }) ||
        !try_patch(table, at, before, room, writer)) {
      return false;
    }
    tries.left += 2;
    if (!std::exchange(tries.has_read_ahead, true)) {
      std::vector<Layer> layers;
      for (std::size_t next = at + 1; next < table.neighbours.size(); ++next) {
        if (room_for_patch(table, next) > 0) {
          std::ranges::copy(table.neighbours[next].layers, std::back_inserter(layers));
        }
      }
      writer.destination().read_ahead(layers);
    }
    return true;
  }

  bool try_patch(OpenTable& table, std::size_t at, std::span<std::byte> before, std::uint64_t room,
                 PageWriter& writer) const {
    const auto patch = writer.encode_patch(table, at, before, room);
    if (patch) {
      std::vector<Layer> layers = kept_layers(table, at, writer);
      layers.push_back(writer.append(table, Codec::Patch, *patch, Caching::Keep));
      table.pages[at].layers = std::move(layers);
    }
    return patch.has_value();
  }

  /// The neighbour's layers, with its patches moved out of any segment that is being vacated.
  std::vector<Layer> kept_layers(const OpenTable& table, std::size_t at, PageWriter& writer) const {
    std::vector<Layer> layers = table.neighbours[at].layers;
    for (Layer& layer : layers) {
      if (!parent_.can_share(layer.extent)) {
        layer = writer.append(table, layer.codec, writer.destination().stored_bytes(layer.extent),
                              Caching::Keep);
      }
    }
    return layers;
  }

  const ParentPages& parent_;
  Encoding encoding_;
};

/// Finds tables and pages in the parent, and scrubs any that are due before the commit builds on
/// them.
class ParentFinder final : public PageFinder {
 public:
  ParentFinder(const StoreFolder& store, const WriteSettings& settings, const SavePolicy& policy,
               PageReader& reader, SegmentUses& uses)
      : parent_(settings.parent),
        encoding_(settings.encoding),
        policy_(policy),
        reader_(reader),
        scrubber_(store, settings.scrub_turns),
        uses_(uses) {}

  std::optional<PageTable> find_table(const TableKey& key, OpenTable& table) override {
    const PageTable* equal = table.edit ? table.edit->origin : search(key, table);
    const auto* stored = std::get_if<StoredTable>(equal);
    if (equal == nullptr || (stored != nullptr && !parent_.can_share(stored->extent)) ||
        !std::ranges::all_of(table.neighbours, [&](const Page& page) {
          return parent_.can_share(page, encoding_);
        })) {
      return std::nullopt;
    }
    count_uses(uses_, stored, table.neighbours);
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
  /// Sets the neighbours: the pages of an equal table in any tensor, or else the pages in the same
  /// place. Returns the equal table if no damage was met in it.
  const PageTable* search(const TableKey& key, OpenTable& table) {
    const auto equal = parent_.find_equal(key);
    const bool is_readable = !damage_in([&] {
      if (const auto other = equal ? equal : parent_.find_same_place(table)) {
        table.neighbours = read_neighbours(table, *other, reader_);
      }
    });
    // Only what may be built on is scrubbed, so a save in which everything changes reads nothing.
    std::vector<std::size_t> due;
    for (std::size_t at = 0; at < table.neighbours.size(); ++at) {
      if (scrubber_.turns().is_due(table.neighbours[at]) &&
          (policy_.can_keep(table, at) || policy_.room_for_patch(table, at) > 0)) {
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
  SegmentUses& uses_;
};

/// Takes consecutive jobs through the pipeline, on one thread.
class BatchWriter {
 public:
  BatchWriter(const StoreFolder& store, const WriteSettings& settings, Classifier& classifier,
              WriterPool& pool, OpenSegments& files)
      : classifier_(classifier),
        policy_(settings.parent, settings.encoding),
        writer_(pool, files, files),
        finder_(store, settings, policy_, writer_.destination(), uses_) {}

  void write(const TableJob& job) {
    OpenTable table{job};
    with_context(
        [&] { return table.edit ? "cannot commit " + quote_node(job.record->info.name) : ""; },
        [&] { run_stages(table); });
  }

  /// Page tables go last, so that they do not come between the pages of a tensor. Returns the bytes
  /// that the jobs use of each segment.
  const SegmentUses& finish() {
    for (const auto& [result, digest, encoded] : unwritten_) {
      count_uses(uses_, &result->emplace<StoredTable>(writer_.append_table(encoded, digest)), {});
    }
    return uses_;
  }

 private:
  void run_stages(OpenTable& table) {
    table.source->describe(table, writer_.source());
    const TableKey key(table, digest_of(table.pages));
    if (classifier_.try_share_table(key, table, finder_)) {
      return;
    }
    classifier_.share_pages(table, finder_);
    writer_.begin_job();
    policy_.store({&table, 1}, writer_);

    count_uses(uses_, nullptr, table.pages);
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
  SegmentUses uses_;
  ParentFinder finder_;
  std::vector<Unwritten> unwritten_;
};

}  // namespace

WrittenTables write_tables(std::span<const TableJob> jobs, Lease& lease,
                           const WriteSettings& settings) {
  const StoreFolder& store = lease.store();
  std::vector<std::uint64_t> costs(jobs.size());
  std::ranges::transform(jobs, costs.begin(),
                         [](const TableJob& job) { return job.source->cost_of(job); });

  Classifier classifier(settings.duplicates, jobs.size());
  WriterPool pool(lease);
  OpenSegments files(store, ReadPattern::Scattered);
  std::mutex mutex;
  WrittenTables written;
  Workers workers(store.options.threads, settings.progress);
  workers.run(costs, [&](Batch batch) {
    BatchWriter writer(store, settings, classifier, pool, files);
    for (std::size_t at = batch.first; at < batch.last; ++at) {
      writer.write(jobs[at]);
      workers.finished(costs[at]);
    }
    const SegmentUses& uses = writer.finish();
    const std::scoped_lock lock(mutex);
    for (const auto& [segment, use] : uses) {
      written.segments[segment].used += use.used;
    }
  });
  classifier.copy_duplicate_tables();

  const SegmentSizes created = pool.finish();
  if (!created.empty()) {
    store.segments->sync_names();
  }
  for (auto& [segment, use] : written.segments) {
    const bool is_new = created.contains(segment);
    use.size = is_new ? created.at(segment) : settings.parent.size_of(segment);
    use.used = std::min(use.used, use.size);  // A page that two tables list was counted twice.
    written.bytes += is_new ? use.size : 0;
  }
  return written;
}

void WrittenTables::add(const WrittenTables& other) {
  bytes += other.bytes;
  for (const auto& [segment, use] : other.segments) {
    SegmentUse& sum = segments[segment];
    sum = {use.size, std::min(sum.used + use.used, use.size)};
  }
}

}  // namespace ckptdb::engine
