#include "write/joint_commit.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/fail.hpp"
#include "core/shape.hpp"
#include "core/strided_copy.hpp"
#include "core/tree.hpp"
#include "format/envelope.hpp"

namespace ckptdb::engine {
namespace {

Bytes sealed(ByteView message) {
  ByteWriter out;
  out.fixed(kFormatVersion);
  out.fixed(hash_of(message));
  out.raw(message);
  return out.take();
}

template <typename Decode>
auto unsealed(std::string_view noun, ByteView bytes, const Decode& decode) {
  try {
    ByteReader in(bytes);
    expect(in.fixed<std::uint32_t>() == kFormatVersion, "is of another version");
    const auto checksum = in.fixed<Hash>();
    expect(checksum == hash_of(bytes.subspan(sizeof kFormatVersion + sizeof checksum)),
           "fails its checksum");
    auto decoded = decode(in);
    in.expect_end();
    return decoded;
  } catch (const Error& error) {
    fail(ErrorCode::InvalidArgument, "this is no sound {}: {}", noun, error.what());
  }
}

}  // namespace

Bytes Ticket::encode() const {
  ByteWriter out;
  out.fixed(store);
  out.fixed(lease);
  out.fixed(parent.value_or(ManifestId()));
  out.list(lost, [&](const SegmentId& segment) { out.fixed(segment); });
  out.varint(static_cast<std::uint64_t>(encoding));
  out.varint(full ? 1 : 0);
  out.varint(scrub_turn);
  return sealed(out.bytes());
}

Ticket Ticket::decode(ByteView bytes) {
  return unsealed("ticket", bytes, [](ByteReader& in) {
    Ticket ticket{in.fixed<Uuid>(), in.fixed<LeaseId>()};
    if (const auto manifest = in.fixed<ManifestId>(); manifest.snapshot != 0) {
      ticket.parent = manifest;
    }
    in.each([&] { ticket.lost.insert(in.fixed<SegmentId>()); });
    ticket.encoding =
        static_cast<Encoding>(in.varint_up_to(static_cast<std::uint64_t>(Encoding::Packed)));
    ticket.full = in.flag();
    ticket.scrub_turn = in.varint();
    return ticket;
  });
}

Bytes Receipt::encode() const {
  ExtentWriter out;
  out.fixed(lease);
  encode_part_boxes(out, parts);
  encode_segment_uses(out, written.needs.segments);
  out.varint(written.needs.has_coded_patches ? 1 : 0);
  out.varint(written.bytes);
  return sealed(out.finish());
}

Receipt Receipt::decode(ByteView bytes) {
  return unsealed("receipt", bytes, [](ByteReader& in) {
    ExtentReader extents(in);
    Receipt receipt{in.fixed<LeaseId>()};
    receipt.parts = decode_part_boxes(in, extents);
    receipt.written = {{decode_segment_uses(in), in.flag()}, in.varint()};
    return receipt;
  });
}

namespace {

SaveOptions checked(SaveOptions options) {
  check_options(options);
  return options;
}

/// Gives each TensorInfo of a state the boxes that were written under its name.
class Assembly {
 public:
  explicit Assembly(bool lists_parts) : lists_parts_(lists_parts) {}

  void add(Receipt receipt) {
    elsewhere_.written.add(receipt.written);
    if (lists_parts_) {
      elsewhere_.parts.push_back({receipt.parts, std::move(receipt.written.needs.segments)});
    }
    for (TensorRecord& part : receipt.parts) {
      unplaced_[part.info.name].push_back(std::move(part));
    }
  }

  Value fill(const Value& state) {
    Value filled = replace_leaves(state, [&](const Value& leaf) {
      const auto* info = leaf.get_if<TensorInfo>();
      return info != nullptr ? tensor_for(*info) : leaf;
    });
    if (!unplaced_.empty()) {
      fail(ErrorCode::InvalidArgument, "a part of {} was written, and the state has no such tensor",
           quote(unplaced_.begin()->first));
    }
    return filled;
  }

  /// Checks that this process sees every segment that the boxes need.
  WrittenElsewhere take(const SegmentStore& segments) {
    if (const SegmentUses lacked = segments.lacking(elsewhere_.written.needs.segments);
        !lacked.empty()) {
      fail(ErrorCode::Corruption,
           "{}, which a part needs, is missing or has another size; nothing was published",
           quote(segments.path_of(lacked.begin()->first).native()));
    }
    return std::move(elsewhere_);
  }

 private:
  /// A name that occurs twice gets the same node, and so a tie. The node's source is never read.
  Value tensor_for(const TensorInfo& info) {
    const auto [known, is_new] = tensors_.try_emplace(info.name);
    if (is_new) {
      const ByteSource nothing = [](std::uint64_t /*offset*/, std::span<std::byte> /*out*/) {};
      known->second = Tensor{info.dtype, info.shape, nothing, info.kind, info.attributes};
      elsewhere_.boxes[known->second.get_if<Tensor>()] = boxes_of(info);
    }
    if (const auto* first = known->second.get_if<Tensor>();
        first->dtype != info.dtype || first->shape != info.shape) {
      fail(ErrorCode::InvalidArgument, "the state has two different tensors named {}",
           quote(info.name));
    }
    return known->second;
  }

  std::vector<Box> boxes_of(const TensorInfo& info) {
    (void)byte_size(info.dtype, info.shape);
    std::vector<Box> boxes;
    for (TensorRecord& part : unplaced_[info.name]) {
      if (part.info.dtype != info.dtype) {
        fail(ErrorCode::InvalidArgument, "{} is {}, and a part of it is {}", quote(info.name),
             dtype_name(info.dtype), dtype_name(part.info.dtype));
      }
      boxes.push_back(std::move(part.boxes[0]));
    }
    unplaced_.erase(info.name);
    std::ranges::sort(boxes, {}, &Box::offset);
    if (!boxes_tile(boxes, info.shape)) {
      fail(ErrorCode::InvalidArgument,
           "the {} parts of {} leave a gap in its {}, overlap, or reach outside it", boxes.size(),
           quote(info.name), describe_type(info.dtype, info.shape));
    }
    return boxes;
  }

  bool lists_parts_;
  std::unordered_map<std::string, std::vector<TensorRecord>> unplaced_;
  std::unordered_map<std::string, Value> tensors_;
  WrittenElsewhere elsewhere_;
};

}  // namespace

CommitCoordinator::CommitCoordinator(OpenStore store, SaveOptions options)
    : store_(std::move(store)),
      options_(checked(std::move(options))),
      parent_(Parent::pin_and_lease(store_, options_, /*has_many_writers=*/true)) {
  Ticket ticket{.store = store_.uuid,
                .lease = parent_.lease->id(),
                .encoding = options_.encoding,
                .full = options_.full,
                .scrub_turn = parent_.scrub_turn};
  if (parent_.snapshot && !options_.full) {
    ticket.parent = parent_.snapshot->manifest_id();
    ticket.lost = ParentPages::lost_segments(*parent_.snapshot, {parent_.scrub_turn, 1});
  }
  ticket_ = ticket.encode();
}

SnapshotInfo CommitCoordinator::publish(const Value& state, std::span<const Bytes> receipts) {
  // A table of parts doubles the manifest, and would save a few writers little.
  constexpr std::size_t kFewestListed = 4;
  Assembly assembly(receipts.size() >= kFewestListed);
  for (const Bytes& encoded : receipts) {
    Receipt receipt = Receipt::decode(encoded);
    if (receipt.lease != parent_.lease->id()) {
      fail(ErrorCode::InvalidArgument, "a receipt belongs to another commit");
    }
    assembly.add(std::move(receipt));
  }
  Value filled = assembly.fill(state);
  return Save(std::move(filled), options_, assembly.take(*store_.segments)).run(parent_)->info();
}

}  // namespace ckptdb::engine
