#include "codec/layer.hpp"

#include <zstd.h>

#include <algorithm>
#include <bit>

#include "codec/patch.hpp"
#include "codec/words.hpp"

namespace ckptdb::engine {
namespace {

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
    store_word(page.data(), at, std::rotr(load_word<Word>(words.data(), at), rotation));
  }
}

template <typename Word>
void apply_delta(ByteReader& in, std::span<std::byte> page) {
  const Bytes words = read_planes<Word>(in, page.size());
  for (std::size_t at = 0; at < page.size() / sizeof(Word); ++at) {
    const std::uint64_t folded = load_word<Word>(words.data(), at);
    add_to_word(page.data(), at,
                static_cast<Word>((folded & 1U) != 0 ? ~(folded >> 1U) : folded >> 1U));
  }
}

}  // namespace

void apply_layer(Codec codec, ByteView stored, std::span<std::byte> page) {
  if (codec == Codec::Raw) {
    expect(stored.size() == page.size(), "has a raw page of the wrong size");
    std::ranges::copy(stored, page.begin());
  } else if (codec == Codec::Patch) {
    apply_patch(stored, page);
  } else {
    ByteReader in(stored);
    with_word_type(in.varint(), page.size(), [&]<typename Word>(Word /*zero*/) {
      return codec == Codec::Packed ? apply_packed<Word>(in, page) : apply_delta<Word>(in, page);
    });
  }
}

}  // namespace ckptdb::engine
