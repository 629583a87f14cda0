#pragma once

// The primitives of everything stored: little-endian numbers, varints and blobs for records, and
// unsigned words, whose sums wrap, for pages. Bytes from disk are untrusted, so reading a malformed
// record throws Corruption and never passes its end.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "ckptdb/value.hpp"

namespace ckptdb::engine {

static_assert(std::endian::native == std::endian::little, "ckptdb needs a little-endian processor");

using ByteView = std::span<const std::byte>;

[[nodiscard]] inline ByteView bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// Types that are stored as they lie in memory: little-endian and without padding.
template <typename T>
concept Plain = std::has_unique_object_representations_v<T> || std::is_same_v<T, double>;

class ByteWriter {
 public:
  template <Plain T>
  void fixed(const T& value) {
    raw(std::as_bytes(std::span(&value, 1)));
  }
  void varint(std::uint64_t value);
  void signed_varint(std::int64_t value);
  void raw(ByteView bytes);
  /// The length, then the bytes.
  void blob(ByteView bytes);
  void text(std::string_view value) { blob(bytes_of(value)); }

  /// The count, then `write(item)` for each.
  template <typename Items, typename Write>
  void list(const Items& items, const Write& write) {
    varint(items.size());
    for (const auto& item : items) {
      write(item);
    }
  }

  [[nodiscard]] std::uint64_t size() const { return bytes_.size(); }
  [[nodiscard]] ByteView bytes() const { return bytes_; }
  void clear() { bytes_.clear(); }
  [[nodiscard]] Bytes take() { return std::exchange(bytes_, {}); }

 private:
  Bytes bytes_;
};

/// Throws Corruption, saying that the record `problem`.
[[noreturn]] void reject(std::string_view problem);

inline void expect(bool condition, std::string_view problem) {
  if (!condition) [[unlikely]] {
    reject(problem);
  }
}

class ByteReader {
 public:
  explicit ByteReader(ByteView bytes) : rest_(bytes) {}

  template <Plain T>
  [[nodiscard]] T fixed() {
    T value;
    std::memcpy(&value, raw(sizeof value).data(), sizeof value);
    return value;
  }
  [[nodiscard]] std::uint64_t varint() {
    std::uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
      const auto byte = std::to_integer<std::uint64_t>(raw(1)[0]);
      value |= (byte & 0x7fU) << shift;
      if (byte < 0x80 || shift == 63) {
        expect(shift < 63 || byte <= 1, "holds a number wider than 64 bits");
        return value;
      }
    }
  }
  [[nodiscard]] std::uint64_t varint_up_to(std::uint64_t most) {
    const std::uint64_t value = varint();
    expect(value <= most, "holds a number that is out of range");
    return value;
  }
  [[nodiscard]] std::int64_t signed_varint();
  [[nodiscard]] bool flag() { return varint_up_to(1) == 1; }
  [[nodiscard]] ByteView raw(std::uint64_t size) {
    expect(size <= rest_.size(), "ends too early");
    return std::exchange(rest_, rest_.subspan(size)).first(size);
  }
  [[nodiscard]] ByteView blob() { return raw(varint()); }
  [[nodiscard]] std::string text() { return std::string(text_view()); }
  /// As text(), in the bytes that are being read.
  [[nodiscard]] std::string_view text_view();

  /// A count, then `read()` that many times. Each call must consume a byte at least.
  template <typename Read>
  void each(const Read& read) {
    for (std::uint64_t left = varint_up_to(rest_.size()); left > 0; --left) {
      read();
    }
  }

  /// As each(), keeping the results. Memory grows with what is read, not with what is claimed.
  template <typename Read>
  [[nodiscard]] auto list(const Read& read) {
    std::vector<std::invoke_result_t<Read>> items;
    constexpr std::uint64_t kMostReserved = 32;
    const std::uint64_t count = varint_up_to(rest_.size());
    items.reserve(std::min(count, kMostReserved));
    while (items.size() < count) {
      items.push_back(read());
    }
    return items;
  }

  /// What has not been read yet.
  [[nodiscard]] ByteView rest() const { return rest_; }
  [[nodiscard]] bool at_end() const { return rest_.empty(); }
  void expect_end() const;

 private:
  ByteView rest_;
};

template <typename Word>
Word load_word(const std::byte* words, std::size_t at) {
  Word word = 0;
  std::memcpy(&word, words + at * sizeof word, sizeof word);
  return word;
}

template <typename Word>
void store_word(std::byte* words, std::size_t at, Word word) {
  std::memcpy(words + at * sizeof word, &word, sizeof word);
}

/// Calls `work` with a zero of the word type that has this width.
/// Throws Corruption if there is none, or if such words do not fill the page.
template <typename Work>
auto with_word_type(std::uint64_t width, std::uint64_t page_size, const Work& work) {
  expect(width == 1 || width == 2 || width == 4 || width == 8, "has an impossible word size");
  expect(page_size % width == 0, "has words that do not fill its page");
  return width == 1   ? work(std::uint8_t{0})
         : width == 2 ? work(std::uint16_t{0})
         : width == 4 ? work(std::uint32_t{0})
                      : work(std::uint64_t{0});
}

}  // namespace ckptdb::engine
