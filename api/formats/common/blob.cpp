#include "common/blob.hpp"

#include <algorithm>
#include <cstring>
#include <map>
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

Blob Blob::of_tensor(const Tensor& tensor) {
  return {byte_size(tensor.dtype, tensor.shape), std::get<ByteSource>(tensor.data)};
}

Blob Blob::joined(const std::vector<Blob>& parts) {
  const auto by_end = std::make_shared<std::map<std::uint64_t, Blob>>();
  std::uint64_t size = 0;
  for (const Blob& part : parts) {
    if (part.size > limits::kTensorBytes - size) {
      unsupported("its parts take over {} bytes", limits::kTensorBytes);
    }
    if (part.size > 0) {
      by_end->emplace_hint(by_end->end(), size += part.size, part);
    }
  }
  return {size, [by_end](std::uint64_t offset, std::span<std::byte> out) {
            for (auto next = by_end->upper_bound(offset); !out.empty(); ++next) {
              const auto& [end, part] = *next;
              const auto piece = out.first(std::min<std::uint64_t>(out.size(), end - offset));
              part.read(offset - (end - part.size), piece);
              offset += piece.size();
              out = out.subspan(piece.size());
            }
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

std::string Blob::start(std::uint64_t most) const {
  return part(0, std::min(most, size)).text(most);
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

std::uint64_t largest_expansion(std::uint64_t file_bytes) {
  constexpr std::uint64_t kMostTimes = 256;
  return std::max(std::uint64_t{1} << 30U,
                  std::min(file_bytes, limits::kTensorBytes / kMostTimes) * kMostTimes);
}

void check_expansion(std::uint64_t tensor_bytes, std::uint64_t file_bytes) {
  if (tensor_bytes > largest_expansion(file_bytes)) {
    unsupported("its {} bytes would expand to {} or more, and the limit for that size is {}",
                file_bytes, tensor_bytes, largest_expansion(file_bytes));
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
  return decode_varint([&] { return fixed<std::uint8_t>(); });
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
