#pragma once

// Reading foreign files in bounded memory. A Blob is a range of untrusted bytes that stay where
// they are until they are read, and a Cursor reads a Blob in order. Any read that would pass the
// end throws Corruption.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats {

/// Safe for many threads.
struct Blob {
  std::uint64_t size = 0;
  ByteSource read{};

  [[nodiscard]] static Blob of_file(const Path& path);
  [[nodiscard]] static Blob of_text(std::string text);
  /// The row-major bytes of a tensor that a converter has made. Reads must be of whole items.
  [[nodiscard]] static Blob of_tensor(const Tensor& tensor);
  /// The parts, one after another.
  [[nodiscard]] static Blob joined(const std::vector<Blob>& parts);

  [[nodiscard]] Blob part(std::uint64_t offset, std::uint64_t length) const;
  /// All of it, in memory. Throws Unsupported if it is longer than `most`.
  [[nodiscard]] std::string text(std::uint64_t most) const;
  /// Up to `most` bytes from its start.
  [[nodiscard]] std::string start(std::uint64_t most) const;
  /// Gives it to `sink` in order, in pieces of bounded size.
  void stream(const Snapshot::Sink& sink) const;
  /// The row-major tensor that starts at `offset`.
  [[nodiscard]] Tensor tensor_at(std::uint64_t offset, DType dtype, Shape shape) const;
  [[nodiscard]] Tensor as_attachment() const { return tensor_at(0, DType::UInt8, {size}); }
};

/// Up to `size` bytes from the start of a regular file, and nothing of anything else.
[[nodiscard]] std::string start_of_file(const Path& path, std::uint64_t size);

/// A small file can name the same bytes over and over. Throws Unsupported if its tensors would
/// take out of all proportion to it.
void check_expansion(std::uint64_t tensor_bytes, std::uint64_t file_bytes);
/// The most bytes that check_expansion() allows.
[[nodiscard]] std::uint64_t largest_expansion(std::uint64_t file_bytes);

/// Unsigned LEB128, from the bytes that `next_byte` gives.
template <typename NextByte>
[[nodiscard]] std::uint64_t decode_varint(const NextByte& next_byte) {
  std::uint64_t value = 0;
  for (unsigned shift = 0;; shift += 7) {
    const std::uint8_t byte = next_byte();
    if (shift == 63 && byte > 1) {
      malformed("a number in it has over 64 bits");
    }
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) {
      return value;
    }
  }
}

class Cursor {
 public:
  explicit Cursor(Blob blob) : blob_(std::move(blob)) {}

  [[nodiscard]] const Blob& blob() const { return blob_; }
  [[nodiscard]] std::uint64_t position() const { return position_; }
  [[nodiscard]] std::uint64_t left() const { return blob_.size - position_; }

  void read(std::span<std::byte> out);
  /// Little-endian.
  template <typename T>
  [[nodiscard]] T fixed() {
    T value{};
    read(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  [[nodiscard]] std::uint64_t varint();
  [[nodiscard]] std::string text(std::uint64_t size);
  void skip(std::uint64_t size);
  /// Passes over the tensor's bytes.
  [[nodiscard]] Tensor tensor(DType dtype, Shape shape);
  void expect_end() const;

 private:
  Blob blob_;
  std::uint64_t position_ = 0;
  std::uint64_t buffered_from_ = 0;
  Bytes buffer_;
};

// The other way, for writers.

template <typename T>
void append_fixed(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append_varint(std::string& out, std::uint64_t value);

[[nodiscard]] inline std::span<const std::byte> bytes_in(std::string_view text) {
  return std::as_bytes(std::span(text));
}

[[nodiscard]] inline std::string_view text_in(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

[[nodiscard]] inline Bytes copy_of(std::string_view text) {
  return {bytes_in(text).begin(), bytes_in(text).end()};
}

}  // namespace ckptdb::formats
