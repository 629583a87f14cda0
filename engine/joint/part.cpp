#include "joint/part.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/shape.hpp"
#include "core/tree.hpp"
#include "joint/messages.hpp"
#include "write/box_writer.hpp"
#include "write/gather.hpp"

namespace ckptdb::engine {
namespace {

/// The commit's owner has it pinned, so a prune or a compaction can at most have renamed it.
std::optional<PinnedSnapshot> open_parent(const StoreFolder& store, const Ticket& ticket) {
  if (!ticket.parent) {
    return std::nullopt;
  }
  for (const Path& path :
       {store.layout.manifest(*ticket.parent), store.layout.dead_manifest(*ticket.parent)}) {
    if (auto file = File::try_open(path, File::Access::Read)) {
      return std::make_optional<PinnedSnapshot>(store, SnapshotInfo{.id = ticket.parent->snapshot},
                                                std::move(*file));
    }
  }
  return std::nullopt;
}

}  // namespace

Bytes write_part(const StoreFolder& store, ByteView encoded_ticket,
                 std::span<const TensorPart> parts, const Progress& progress) {
  const Ticket ticket = Ticket::decode(encoded_ticket);
  if (ticket.store != store.uuid) {
    fail(ErrorCode::InvalidArgument,
         "the commit was begun in another store than {}; all of its writers need the same folder",
         quote(store.layout.root().native()));
  }
  Receipt receipt{ticket.lease};
  receipt.parts.reserve(parts.size());
  std::vector<BoxToWrite> boxes;
  for (const auto& [name, offset, data] : parts) {
    (void)list_tensors(Dict{{name, data}});  // Refuses one that is malformed.
    if (offset.size() != data.shape.size()) {
      fail(ErrorCode::InvalidArgument, "a part of {} has {} dimensions, and its offset has {}",
           quote(name), data.shape.size(), offset.size());
    }
    if (byte_size(data.dtype, data.shape) > 0) {
      receipt.parts.push_back({name, data.dtype, make_box(data.dtype, offset, data.shape)});
      boxes.push_back({name, &receipt.parts.back().box, &data});
    }
  }
  Lease lease(store.layout, ticket.lease);
  const auto parent = open_parent(store, ticket);
  const Base base = parent ? Base(*parent, ticket.encoding, ticket.lost) : Base(ticket.encoding);
  receipt.written =
      write_boxes(boxes, lease, {store, base, !ticket.full, progress, {ticket.scrub_turn, 1}});
  lease.keep_segments();
  return receipt.encode();
}

Bytes digest_of_bytes(const Tensor& tensor) {
  constexpr std::uint64_t kPieceItems = 65536;
  const std::uint64_t size = byte_size(tensor.dtype, tensor.shape);
  const std::uint64_t piece_size = std::min(size, kPieceItems * item_size(tensor.dtype));
  const std::optional<ByteView> plain = plain_bytes(tensor);
  Bytes gathered(plain ? 0 : piece_size);
  ByteWriter hashes;
  for (std::uint64_t offset = 0; offset < size; offset += piece_size) {
    const std::uint64_t length = std::min(piece_size, size - offset);
    if (!plain) {
      gather(tensor, offset, std::span(gathered).first(length));
    }
    hashes.fixed(
        hash_of(plain ? plain->subspan(offset, length) : ByteView(gathered).first(length)));
  }
  ByteWriter digest;
  digest.fixed(hash_of(hashes.bytes()));
  return digest.take();
}

}  // namespace ckptdb::engine
