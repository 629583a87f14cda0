#pragma once

#include <cstdint>

namespace ckptdb::engine {

/// Which of a loop's versions to run. They give the same result.
enum class Instructions : std::uint8_t { Portable, Fastest };

[[nodiscard]] inline bool allows_avx2([[maybe_unused]] Instructions instructions) {
#ifdef __x86_64__
  return instructions == Instructions::Fastest && __builtin_cpu_supports("avx2");
#else
  return false;
#endif
}

}  // namespace ckptdb::engine
