#include "write/segment_writer.hpp"

#include <cstring>
#include <stdexcept>

#include "core/arithmetic.hpp"

namespace ckptdb::engine {
namespace {

/// Aligned writes of a huge page let the kernel cache the file in its largest folios.
constexpr std::uint64_t kWriteSize = 2 * kMiB;
constexpr std::uint64_t kBufferSize = 2 * kWriteSize;

}  // namespace

SegmentWriter::SegmentWriter(Lease& lease)
    : id_(lease.name_segment()), segment_(lease.store().segments->create(id_)) {
  add_to_buffer(0, encode_segment_header(id_));
}

SegmentWriter::Appended SegmentWriter::append(std::uint8_t content, ByteView bytes,
                                              std::uint64_t alignment, Caching caching) {
  const std::uint64_t offset = round_up(size(), alignment);
  const Hash checksum = hash_of(add_to_buffer(offset - size(), bytes));
  footer_.push_back({content, offset, bytes.size(), checksum});
  kept_until_ = caching == Caching::Keep ? size() : kept_until_;
  if (buffered_ >= kWriteSize) {
    flush(kWriteSize);
  }
  return {{id_, offset, bytes.size()}, checksum};
}

void SegmentWriter::seal() {
  flush(buffered_);
  const Bytes footer = encode_segment_footer(footer_);
  segment_->append(footer, Caching::Keep);
  written_ += footer.size();
}

ByteView SegmentWriter::add_to_buffer(std::uint64_t padding, ByteView bytes) {
  if (padding + bytes.size() > kBufferSize - kWriteSize) {
    throw std::logic_error("an extent is larger than the segment writer's buffer");
  }
  const auto room = buffer_.take(kBufferSize).subspan(buffered_, padding + bytes.size());
  std::memset(room.data(), 0, padding);
  std::memcpy(room.data() + padding, bytes.data(), bytes.size());
  buffered_ += room.size();
  return room.subspan(padding);
}

void SegmentWriter::flush(std::uint64_t size) {
  const auto buffer = buffer_.take(kBufferSize);
  const bool bypasses = size == kWriteSize && kept_until_ <= written_;
  segment_->append(buffer.first(size), bypasses ? Caching::Bypass : Caching::Keep);
  written_ += size;
  buffered_ -= size;
  std::memmove(buffer.data(), buffer.data() + size, buffered_);
}

}  // namespace ckptdb::engine
