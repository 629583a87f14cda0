#include "write/segment_writer.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "core/arithmetic.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {
namespace {

/// Aligned writes of a huge page let the kernel cache the file in its largest folios.
constexpr std::uint64_t kWriteSize = 2 * kMiB;
constexpr std::uint64_t kBufferSize = 2 * kWriteSize;

}  // namespace

SegmentWriter::SegmentWriter(Lease& lease)
    : id_(lease.name_segment()),
      file_(create_file(lease.layout().segment(id_), lease.layout().permissions())) {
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
  file_.write(written_, footer);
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
  const bool bypasses = can_bypass_ && size == kWriteSize && kept_until_ <= written_;
  if (bypasses) {
    can_bypass_ = file_.try_write_uncached(written_, buffer.first(size));
  }
  if (!bypasses || !can_bypass_) {
    file_.write(written_, buffer.first(size));
    file_.start_write_back(written_, size);
  }
  written_ += size;
  buffered_ -= size;
  std::memmove(buffer.data(), buffer.data() + size, buffered_);
}

}  // namespace ckptdb::engine
