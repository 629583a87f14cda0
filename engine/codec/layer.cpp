#include "codec/layer.hpp"

#include <zstd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/arithmetic.hpp"

namespace ckptdb::engine {
namespace {

template <typename Word>
Word load(std::span<const std::byte> words, std::size_t at) {
  Word word = 0;
  std::memcpy(&word, &words[at * sizeof word], sizeof word);
  return word;
}

template <typename Word>
void store(std::span<std::byte> words, std::size_t at, Word word) {
  std::memcpy(&words[at * sizeof word], &word, sizeof word);
}

template <typename Word>
void add(std::span<std::byte> words, std::size_t at, Word difference) {
  store(words, at, static_cast<Word>(load<Word>(words, at) + difference));
}

template <typename Word>
void apply_patch(ByteReader& in, std::span<std::byte> page) {
  const std::uint64_t words = page.size() / sizeof(Word);
  for (std::uint64_t next = 0; !in.at_end();) {
    // A positive distance leads to one changed word. Zero starts a run of them.
    const std::uint64_t distance = in.varint_up_to(words);
    const std::uint64_t count = distance == 0 ? in.varint() : 1;
    next += distance == 0 ? 0 : distance - 1;
    expect(fits_within(next, count, words), "patches bytes outside its page");
    for (const std::uint64_t end = next + count; next < end; ++next) {
      add(page, next, in.fixed<Word>());
    }
  }
}

/// A plane as long as its stored form was kept as it is; a shorter one is a zstd frame.
void read_plane(ByteReader& in, std::span<std::byte> plane) {
  const ByteView stored = in.blob();
  if (stored.size() == plane.size()) {
    std::ranges::copy(stored, plane.begin());
    return;
  }
  const std::size_t size =
      ZSTD_decompress(plane.data(), plane.size(), stored.data(), stored.size());
  expect(size == plane.size(), "holds a byte plane that does not decompress");
}

template <typename Word>
Bytes read_planes(ByteReader& in, std::size_t page_size) {
  Bytes plane(page_size / sizeof(Word));
  Bytes words(page_size);
  for (std::size_t byte = 0; byte < sizeof(Word); ++byte) {
    read_plane(in, plane);
    for (std::size_t at = 0; at < plane.size(); ++at) {
      words[at * sizeof(Word) + byte] = plane[at];
    }
  }
  in.expect_end();
  return words;
}

template <typename Word>
void apply_packed(ByteReader& in, std::span<std::byte> page) {
  const int rotation = in.flag() ? 1 : 0;
  const Bytes words = read_planes<Word>(in, page.size());
  for (std::size_t at = 0; at < page.size() / sizeof(Word); ++at) {
    store(page, at, std::rotr(load<Word>(words, at), rotation));
  }
}

template <typename Word>
void apply_delta(ByteReader& in, std::span<std::byte> page) {
  const Bytes words = read_planes<Word>(in, page.size());
  for (std::size_t at = 0; at < page.size() / sizeof(Word); ++at) {
    const std::uint64_t folded = load<Word>(words, at);
    add(page, at, static_cast<Word>((folded & 1U) != 0 ? ~(folded >> 1U) : folded >> 1U));
  }
}

template <typename Word>
void apply_words(Codec codec, ByteReader& in, std::span<std::byte> page) {
  expect(page.size() % sizeof(Word) == 0, "has words that do not fill its page");
  if (codec == Codec::Patch) {
    apply_patch<Word>(in, page);
  } else if (codec == Codec::Packed) {
    apply_packed<Word>(in, page);
  } else {
    apply_delta<Word>(in, page);
  }
}

}  // namespace

void apply_layer(Codec codec, ByteView stored, std::span<std::byte> page) {
  if (codec == Codec::Raw) {
    expect(stored.size() == page.size(), "has a raw page of the wrong size");
    std::ranges::copy(stored, page.begin());
    return;
  }
  ByteReader in(stored);
  switch (in.varint()) {
    case 1:
      return apply_words<std::uint8_t>(codec, in, page);
    case 2:
      return apply_words<std::uint16_t>(codec, in, page);
    case 4:
      return apply_words<std::uint32_t>(codec, in, page);
    case 8:
      return apply_words<std::uint64_t>(codec, in, page);
    default:
      expect(false, "has an impossible word size");
  }
}

}  // namespace ckptdb::engine
