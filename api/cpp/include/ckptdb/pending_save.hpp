/// @file
/// The outcome of an asynchronous save. A failed save is always reported, here or by its store.
#pragma once

#include <memory>
#include <utility>

#include "ckptdb/export.hpp"
#include "ckptdb/snapshot_info.hpp"

namespace ckptdb {

namespace engine {
class Outcome;
}

/// The future of Store::save_async(). Dropping it neither waits nor cancels. Safe for many threads,
/// and may outlive its store.
class CKPTDB_API PendingSave {
 public:
  [[nodiscard]] bool is_done() const;

  /// Waits until the snapshot is durable, or throws why it is not. A failure that is thrown here is
  /// reported nowhere else. Throws InvalidArgument in the child of a fork.
  SnapshotInfo get() const;

 private:
  friend class Store;
  explicit PendingSave(std::shared_ptr<engine::Outcome> outcome) : outcome_(std::move(outcome)) {}

  std::shared_ptr<engine::Outcome> outcome_;
};

}  // namespace ckptdb
