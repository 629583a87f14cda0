#include "common/blob.hpp"

#include <algorithm>
#include <memory>

#include "common/stream_file.hpp"

namespace ckptdb::formats {
namespace {

void check_holds(const Blob& blob, std::uint64_t offset, std::uint64_t length) {
  if (offset > blob.size || length > blob.size - offset) {
    malformed("it is truncated: {} bytes are needed at {}, and it ends at {}", length, offset,
              blob.size);
  }
}

}  // namespace

Blob Blob::of_file(const Path& path) { return {size_of_file(path), bytes_in_file(path, 0)}; }

Blob Blob::of_text(std::string text) {
  const auto held = std::make_shared<const std::string>(std::move(text));
  return {held->size(), [held](std::uint64_t offset, std::span<std::byte> out) {
            std::ranges::copy(bytes_in(*held).subspan(offset, out.size()), out.begin());
          }};
}

Blob Blob::part(std::uint64_t offset, std::uint64_t length) const {
  check_holds(*this, offset, length);
  return {length, [whole = read, offset](std::uint64_t at, std::span<std::byte> out) {
            whole(offset + at, out);
          }};
}

std::string Blob::text(std::uint64_t most) const {
  if (size > most) {
    unsupported("a part of it takes {} bytes, which is past the limit of {}", size, most);
  }
  std::string all(size, '\0');
  if (size > 0) {
    read(0, std::as_writable_bytes(std::span(all)));
  }
  return all;
}

void Blob::stream(const Snapshot::Sink& sink) const {
  Bytes buffer(std::min<std::uint64_t>(size, 1U << 20U));
  for (std::uint64_t done = 0; done < size; done += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), size - done));
    read(done, piece);
    sink(piece);
  }
}

Tensor Blob::tensor_at(std::uint64_t offset, DType dtype, Shape shape) const {
  ByteSource source = part(offset, byte_size(dtype, shape)).read;
  return {dtype, std::move(shape), std::move(source)};
}

std::string start_of_file(const Path& path, std::uint64_t size) {
  if (!std::filesystem::is_regular_file(path)) {
    return "";
  }
  return StreamFile::open(path).read_text(std::min(size, size_of_file(path)));
}

void check_expansion(std::uint64_t tensor_bytes, std::uint64_t file_bytes) {
  if (tensor_bytes > std::uint64_t{1} << 30U && tensor_bytes / 256 > file_bytes) {
    unsupported("its {} bytes would expand to over {}", file_bytes, tensor_bytes);
  }
}

void Cursor::read(std::span<std::byte> out) {
  constexpr std::uint64_t kBufferSize = 16384;
  check_holds(blob_, position_, out.size());
  if (out.size() > kBufferSize) {
    blob_.read(position_, out);
  } else if (!out.empty()) {
    if (position_ + out.size() > buffered_from_ + buffer_.size()) {
      buffer_.resize(std::min(kBufferSize, left()));
      blob_.read(buffered_from_ = position_, buffer_);
    }
    std::memcpy(out.data(), buffer_.data() + (position_ - buffered_from_), out.size());
  }
  position_ += out.size();
}

std::uint64_t Cursor::varint() {
  std::uint64_t value = 0;
  for (unsigned shift = 0;; shift += 7) {
    const auto byte = fixed<std::uint8_t>();
    if (shift == 63 && byte > 1) {
      malformed("the number before byte {} has over 64 bits", position_);
    }
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) {
      return value;
    }
  }
}

std::string Cursor::text(std::uint64_t size) {
  check_holds(blob_, position_, size);
  std::string read_text(size, '\0');
  read(std::as_writable_bytes(std::span(read_text)));
  return read_text;
}

void Cursor::skip(std::uint64_t size) {
  check_holds(blob_, position_, size);
  position_ += size;
}

Tensor Cursor::tensor(DType dtype, Shape shape) {
  Tensor found = blob_.tensor_at(position_, dtype, std::move(shape));
  position_ += byte_size(dtype, found.shape);
  return found;
}

void Cursor::expect_end() const {
  if (left() > 0) {
    malformed("it goes on for {} bytes after its end", left());
  }
}

void append_varint(std::string& out, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7U) {
    out += static_cast<char>(value | 0x80U);
  }
  out += static_cast<char>(value);
}

}  // namespace ckptdb::formats
