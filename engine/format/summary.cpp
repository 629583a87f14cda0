#include "format/summary.hpp"

#include "format/properties.hpp"

namespace ckptdb::engine {

void encode_summary(ByteWriter& out, const SnapshotInfo& info) {
  out.fixed(info.uuid);
  out.fixed(info.parent.value_or(0));
  out.fixed(std::int64_t{info.time.time_since_epoch().count()});
  out.fixed(info.bytes_written);
  out.text(info.branch);
  out.list(info.tags, [&](const std::string& tag) { out.text(tag); });
  out.varint(info.step ? 1 : 0);
  if (info.step) {
    out.signed_varint(*info.step);
  }
  encode_properties(out, info.properties);
}

SnapshotInfo decode_summary(ByteReader& in) {
  SnapshotInfo info;
  info.uuid = in.fixed<Uuid>();
  if (const auto parent = in.fixed<SnapshotId>(); parent != 0) {
    info.parent = parent;
  }
  info.time += std::chrono::nanoseconds(in.fixed<std::int64_t>());
  info.bytes_written = in.fixed<std::uint64_t>();
  info.branch = in.text();
  info.tags = in.list([&] { return in.text(); });
  if (in.flag()) {
    info.step = in.signed_varint();
  }
  info.properties = decode_properties(in);
  return info;
}

}  // namespace ckptdb::engine
