#pragma once

// A commit that several processes write. Its coordinator hands out a ticket, each writer runs the
// write pipeline over its parts and returns a receipt, and the coordinator commits once the parts
// tile every tensor.

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "ckptdb/options.hpp"
#include "ckptdb/part.hpp"
#include "codec/bytes.hpp"
#include "format/box.hpp"
#include "history/open_store.hpp"
#include "write/save.hpp"

namespace ckptdb::engine {

// Tickets and receipts travel between the processes of one commit. Neither is ever stored, so they
// are no part of the format. Decoding throws InvalidArgument.

struct Ticket {
  Uuid store{};
  LeaseId lease = 0;
  std::optional<ManifestId> parent{};  ///< Set if there is a parent to share pages with.
  std::set<SegmentId> lost{};          ///< The parent's ParentPages::lost_segments().
  Encoding encoding = Encoding::Auto;
  bool full = false;
  std::uint64_t scrub_turn = 0;

  [[nodiscard]] Bytes encode() const;
  [[nodiscard]] static Ticket decode(ByteView bytes);
};

struct Receipt {
  LeaseId lease = 0;
  PartBoxes parts{};
  WrittenTables written{};

  [[nodiscard]] Bytes encode() const;
  [[nodiscard]] static Receipt decode(ByteView bytes);
};

/// The coordinator's side of a commit in parts. Its pin and its lease protect every writer's pages.
class CommitCoordinator {
 public:
  CommitCoordinator(OpenStore store, SaveOptions options);

  [[nodiscard]] const Bytes& ticket() const { return ticket_; }

  /// As JointCommit::publish(). Call it at most once.
  SnapshotInfo publish(const Value& state, std::span<const Bytes> receipts);

 private:
  OpenStore store_;
  SaveOptions options_;
  Parent parent_;
  Bytes ticket_;
};

}  // namespace ckptdb::engine
