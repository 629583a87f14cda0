#include "io/random.hpp"

#include <unistd.h>

#include <cerrno>

#include "ckptdb/error.hpp"

namespace ckptdb::engine {
namespace {

template <typename T>
T random_bits() {
  T bits{};
  if (::getentropy(&bits, sizeof bits) != 0) {
    throw Error("get random bytes from", "the kernel", errno);
  }
  return bits;
}

}  // namespace

std::uint64_t random_number() { return random_bits<std::uint64_t>(); }

Uuid random_uuid() {
  auto uuid = random_bits<Uuid>();
  uuid[6] = static_cast<std::uint8_t>((uuid[6] & 0x0fU) | 0x40U);
  uuid[8] = static_cast<std::uint8_t>((uuid[8] & 0x3fU) | 0x80U);
  return uuid;
}

}  // namespace ckptdb::engine
