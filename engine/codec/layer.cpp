#include "codec/layer.hpp"

#include <algorithm>

#include "codec/packing.hpp"
#include "codec/patch.hpp"

namespace ckptdb::engine {

void apply_layer(Codec codec, ByteView stored, std::span<std::byte> page) {
  switch (codec) {
    case Codec::Raw:
      expect(stored.size() == page.size(), "has a raw page of the wrong size");
      std::ranges::copy(stored, page.begin());
      break;
    case Codec::Packed:
      apply_packed(stored, page);
      break;
    case Codec::PlainPatch:
    case Codec::CodedPatch:
      apply_patch({codec, stored}, page);
      break;
    case Codec::Delta:
      apply_delta(stored, page);
      break;
  }
}

}  // namespace ckptdb::engine
