#pragma once

// The write pipeline, as compaction and copying run it over pages that are stored already. One
// thread classifies, so which of two equal pages is kept never depends on timing, and a second run
// finds everything in place. Only the policy's work runs on all cores.

#include <fmt/ranges.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compact/contents.hpp"
#include "compact/known_pages.hpp"
#include "core/workers.hpp"
#include "write/page_writer.hpp"

namespace ckptdb::engine {

/// A policy for pages that have layers already. The pages are read through the writer's source, and
/// are written past the cache, so that reading them back asks the disk.
class RewritePolicy : public PagePolicy {
 public:
  [[nodiscard]] virtual bool shares_single_pages() const { return true; }
  /// How many consecutive tables of a box store() gets at once, less any that are shared whole.
  [[nodiscard]] virtual std::uint64_t tables_at_once() const { return 1; }
  /// Whether the new manifest may point to this extent of the old manifest.
  [[nodiscard]] virtual bool may_keep(const Extent& extent) const = 0;
  /// Whether store() would do anything. Reads nothing.
  [[nodiscard]] virtual bool has_work(std::span<const OpenTable> tables) const = 0;

  /// How many tables, from `first` on, go to store() together.
  [[nodiscard]] std::size_t group_size(const TableRef& first) const {
    return std::min(tables_at_once(), first.box->tables.size() - first.table);
  }
};

struct RewriteSettings {
  const OpenStore& source;
  const OpenStore& destination;
  const RewritePolicy& policy;
  KnownPages& known;  ///< The pages that the destination has.
  /// A pinned snapshot of the destination that is likely to be similar, or null.
  const Manifest* reference;
  ProgressMeter& meter;
  std::uint64_t meter_parts;  ///< A step advances the meter by the step's size divided by this.
};

struct RewriteStep {
  std::vector<TableRef> tables;     ///< Every table that the step went through.
  std::vector<TableRef> changed;    ///< The tables that differ from the old manifest's.
  std::uint64_t bytes_in_all = 0;   ///< The plain bytes of `tables`.
  std::uint64_t bytes_stored = 0;   ///< Plain bytes that the policy worked on.
  std::uint64_t bytes_written = 0;  ///< The size of the new segments.
};

/// Gives the pages of one snapshot other layers, a bounded number at a time.
class Rewrite {
 public:
  /// Each step changes `contents`, which is a whole snapshot after every step that succeeds.
  Rewrite(ManifestContents& contents, const RewriteSettings& settings);
  Rewrite(const Rewrite&) = delete;
  Rewrite& operator=(const Rewrite&) = delete;

  [[nodiscard]] bool is_done() const { return next_ == jobs_.size(); }

  /// Rewrites about `most_bytes` of plain pages, durably and under `lease`, taking a lease if that
  /// is empty. The caller adds the step's tables to the known pages once it trusts them.
  [[nodiscard]] RewriteStep step(std::optional<Lease>& lease, std::uint64_t most_bytes);

 private:
  RewriteSettings settings_;
  StoredSource source_;
  std::vector<TableJob> jobs_;
  std::size_t next_ = 0;
};

/// Lets work on many snapshots go on past the damaged snapshots, and fail at its end.
class DamagedSnapshots {
 public:
  /// Returns false if `work` threw Corruption.
  template <typename Work>
  bool attempt(SnapshotId id, const Work& work) {
    const auto error = corruption_in(work);
    if (error) {
      first_ = ids_.empty() ? fmt::format("In snapshot {}, {}", id, error->what()) : first_;
      ids_.push_back(id);
    }
    return !error;
  }

  /// Throws Corruption if any attempt did. `outcome` says what became of the other snapshots.
  void fail_if_any(std::string_view outcome) const {
    if (!ids_.empty()) {
      fail(ErrorCode::Corruption, "damage was met in snapshot{} {}; {}. {}",
           ids_.size() == 1 ? "" : "s", fmt::join(ids_, ", "), outcome, first_);
    }
  }

 private:
  std::vector<SnapshotId> ids_;
  std::string first_;
};

}  // namespace ckptdb::engine
