#pragma once

#include <fmt/ranges.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckptdb/snapshot_info.hpp"
#include "compact/contents.hpp"
#include "compact/known_pages.hpp"
#include "compact/policy.hpp"
#include "core/fail.hpp"
#include "core/workers.hpp"
#include "history/lease.hpp"

namespace ckptdb::engine {

struct RewriteSettings {
  const StoreFolder& source;
  const StoreFolder& destination;
  const Policy& policy;
  KnownPages& known;  ///< In the destination.
  /// A pinned snapshot of the destination that is likely to be similar, or null.
  const Manifest* reference;
  ProgressMeter& meter;
  std::uint64_t meter_parts;  ///< Of so many parts of each table's size, a step advances it by one.
  std::uint64_t step_bytes;
};

struct RewriteStep {
  std::vector<TableRef> tables;     ///< All that the step went through.
  std::vector<TableRef> changed;    ///< Those of them that the old manifest lists otherwise.
  std::uint64_t bytes_in_all = 0;   ///< The plain bytes of `tables`.
  std::uint64_t bytes_stored = 0;   ///< Plain bytes that the policy worked on.
  std::uint64_t bytes_written = 0;  ///< The size of the new segments.
};

/// Gives the pages of one snapshot other layers, a bounded number at a time. What the destination
/// has already is shared, and the policy stores the rest. Compaction and copying are both this.
class Rewrite {
 public:
  /// `contents` is changed as it goes, and is a whole snapshot after every step.
  Rewrite(ManifestContents& contents, const RewriteSettings& settings);

  [[nodiscard]] bool is_done() const { return next_ == tables_.size(); }
  /// What it writes is durable, under `lease`, which it takes if there is none. The caller adds the
  /// step's tables to the known pages once it is sure of them.
  [[nodiscard]] RewriteStep step(std::optional<Lease>& lease);

 private:
  RewriteSettings settings_;
  std::vector<TableRef> tables_;
  std::size_t next_ = 0;
};

/// Lets work on many snapshots go on past those in which it meets damage, and fail at its end.
class DamagedSnapshots {
 public:
  /// Returns false if `work` threw Corruption.
  template <typename Work>
  bool attempt(SnapshotId id, const Work& work) {
    try {
      work();
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::Corruption) {
        throw;
      }
      first_ = ids_.empty() ? fmt::format("In snapshot {}, {}", id, error.what()) : first_;
      ids_.push_back(id);
      return false;
    }
  }

  /// `outcome` says what became of them and of the others.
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
