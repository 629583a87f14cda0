#include "codec/bits.hpp"

#include <bit>

#include "codec/vector_loops.hpp"

namespace ckptdb::engine {

std::size_t list_ones(ByteView bits, std::uint32_t first, std::uint32_t* out) {
  std::uint32_t* end = out;
  for (std::size_t at = vector_loops().list_ones(bits, first, end); at < bits.size(); ++at) {
    for (auto byte = std::to_integer<unsigned>(bits[at]); byte != 0; byte &= byte - 1) {
      *end++ = first + static_cast<std::uint32_t>(8 * at) +
               static_cast<std::uint32_t>(std::countr_zero(byte));
    }
  }
  return static_cast<std::size_t>(end - out);
}

}  // namespace ckptdb::engine
