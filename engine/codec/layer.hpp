#pragma once

// A stored page is a stack of layers: a base that holds the whole page, and then changes to it.
// This header names the codecs of layers and decodes any of them. Every codec is lossless.

#include <cstddef>
#include <cstdint>
#include <span>

#include "codec/bytes.hpp"

namespace ckptdb::engine {

/// How one layer of a page is stored. The numbers are part of the file format.
enum class Codec : std::uint8_t {
  Raw = 1,         ///< The page's own bytes.
  Packed = 2,      ///< The page's byte planes, entropy-coded.
  PlainPatch = 3,  ///< The positions and differences of the words that differ from those below.
  Delta = 4,       ///< The difference of every word from the layers below, packed.
  CodedPatch = 5,  ///< As PlainPatch, in fewer bits.
};

/// Whether a layer replaces what is below it, and so can only be a page's first.
constexpr bool is_base(Codec codec) { return codec == Codec::Raw || codec == Codec::Packed; }

constexpr bool is_patch(Codec codec) {
  return codec == Codec::PlainPatch || codec == Codec::CodedPatch;
}

/// A layer's bytes, as they are stored.
struct EncodedLayer {
  Codec codec = Codec::Raw;
  ByteView bytes{};
};

/// The size of the words that a patch or a delta adds to, with which each of them starts.
[[nodiscard]] inline std::uint64_t word_size_of_change(ByteView stored) {
  return ByteReader(stored).varint();
}

/// Applies a stored layer to `page`, which holds the result of the layers below it.
/// Throws Corruption if `stored` is malformed; whether it is right, the page's hash decides.
void apply_layer(Codec codec, ByteView stored, std::span<std::byte> page);

}  // namespace ckptdb::engine
