#pragma once

#include <span>

#include "write/save.hpp"

namespace ckptdb::engine {

/// The owner's side of a commit in parts. Its pin and its lease protect every writer's pages.
class JointSave {
 public:
  JointSave(StoreFolder store, SaveOptions options);

  [[nodiscard]] const Bytes& ticket() const { return ticket_; }

  /// As JointCommit::publish(). Once only.
  SnapshotInfo publish(const Value& state, std::span<const Bytes> receipts);

 private:
  StoreFolder store_;
  SaveOptions options_;
  Parent parent_;
  Lease lease_;
  Bytes ticket_;
};

}  // namespace ckptdb::engine
