#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/meter.hpp"
#include "rewrite/contents.hpp"
#include "rewrite/known_pages.hpp"
#include "rewrite/policy.hpp"
#include "write/lease.hpp"

namespace ckptdb::engine {

struct RewriteSettings {
  const StoreFolder& source;
  const StoreFolder& destination;
  const Policy& policy;
  KnownPages& known;  ///< In the destination.
  /// A pinned snapshot of the destination that is likely to be similar, or null.
  const Manifest* reference;
  Meter& meter;
  std::uint64_t meter_parts;  ///< Of so many parts of each table's size, a step advances it by one.
  std::uint64_t step_bytes;
};

struct RewriteStep {
  std::vector<TableOf> tables;      ///< All that the step went through.
  std::vector<TableOf> changed;     ///< Those of them that the old manifest lists otherwise.
  std::uint64_t bytes_in_all = 0;   ///< The plain bytes of `tables`.
  std::uint64_t bytes_stored = 0;   ///< Plain bytes that the policy worked on.
  std::uint64_t bytes_written = 0;  ///< The size of the new segments.
};

/// Gives the pages of one snapshot other layers, a bounded number at a time. What the destination
/// has already is shared, and the policy stores the rest. Compaction and copying are both this.
class Rewrite {
 public:
  /// `contents` is changed as it goes, and is a whole snapshot after every step.
  Rewrite(Contents& contents, const RewriteSettings& settings);

  [[nodiscard]] bool is_done() const { return next_ == tables_.size(); }
  /// What it writes is durable, under `lease`, which it takes if there is none. The caller adds the
  /// step's tables to the known pages once it is sure of them.
  [[nodiscard]] RewriteStep step(std::optional<Lease>& lease);

 private:
  RewriteSettings settings_;
  std::vector<TableOf> tables_;
  std::size_t next_ = 0;
};

}  // namespace ckptdb::engine
