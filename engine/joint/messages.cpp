#include "joint/messages.hpp"

#include "ckptdb/limits.hpp"
#include "core/fail.hpp"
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
  out.list(parts, [&](const Part& part) {
    out.text(part.name);
    out.fixed(part.dtype);
    out.varint(part.box.shape.size());
    encode_box(out, part.box);
  });
  encode_segment_uses(out, written.segments);
  out.varint(written.bytes);
  return sealed(out.finish());
}

Receipt Receipt::decode(ByteView bytes) {
  return unsealed("receipt", bytes, [](ByteReader& in) {
    ExtentReader extents(in);
    Receipt receipt{in.fixed<LeaseId>()};
    receipt.parts = in.list([&] {
      // Its writer does not know the shape of the whole.
      TensorInfo bounds{.name = in.text(), .dtype = in.fixed<DType>()};
      bounds.shape.assign(in.varint_up_to(limits::kRank), limits::kTensorBytes);
      return Part{bounds.name, bounds.dtype, decode_box(in, extents, bounds)};
    });
    receipt.written = {decode_segment_uses(in), in.varint()};
    return receipt;
  });
}

}  // namespace ckptdb::engine
