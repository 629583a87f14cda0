#pragma once

#include <fmt/ranges.h>

#include <string>
#include <string_view>
#include <vector>

#include "ckptdb/snapshot_info.hpp"
#include "core/fail.hpp"

namespace ckptdb::engine {

/// Lets work on many snapshots go on past those in which it meets damage, and fail at its end.
class DamageList {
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
