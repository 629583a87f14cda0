#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "rewrite/copy_source.hpp"

namespace ckptdb::engine {

enum class CopyNeed : std::uint8_t {
  None,     ///< The destination has it.
  Removed,  ///< It had it from a copy of everything, and let it go. Back it would count as new.
  Copy,
  Mend,  ///< It has it, but damaged, or thinned although it is named or a ref points to it.
};

/// What a copy has to do for each chosen snapshot, by what the destination holds at its start.
struct CopyPlan {
  /// `is_of_all`: no snapshot was named.
  CopyPlan(const CopySource& source, const Uuid& source_store, const StoreFolder& destination,
           bool is_of_all);

  std::vector<HistoryEntry> present;     ///< All that the destination has.
  std::map<Uuid, SnapshotId> ids;        ///< In the destination.
  std::map<SnapshotId, CopyNeed> needs;  ///< By ids in the source.
};

}  // namespace ckptdb::engine
