#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "codec/bytes.hpp"
#include "codec/instructions.hpp"
#include "core/word_size.hpp"

// A byte plane holds one byte of every word. A float's exponents then lie together, and compress.
namespace ckptdb::engine {

struct WordForm {
  std::uint64_t size = 1;
  /// Left by one bit, which takes a float's sign out of its top byte and the whole exponent in.
  bool is_rotated = false;
};

[[nodiscard]] inline WordForm word_form_of(DType dtype) {
  return {word_size(dtype), is_wide_float(dtype)};
}

/// Lowest byte first. Those past the word's size are not used.
using Planes = std::array<const std::byte*, 8>;

/// `planes` is as long as `words`, and gets them one after another.
void split_planes(ByteView words, WordForm form, std::span<std::byte> planes,
                  Instructions instructions = Instructions::Fastest);

void join_planes(const Planes& planes, WordForm form, std::span<std::byte> words,
                 Instructions instructions = Instructions::Fastest);

/// As split_planes(), of the zigzag form of what each word is above the one in `base`. Small
/// differences of either sign then leave the upper planes zero.
void split_differences(ByteView base, ByteView words, std::uint64_t word_size,
                       std::span<std::byte> planes,
                       Instructions instructions = Instructions::Fastest);
/// Turns `words` from the base of split_differences() into its words.
void add_differences(const Planes& planes, std::uint64_t word_size, std::span<std::byte> words,
                     Instructions instructions = Instructions::Fastest);

}  // namespace ckptdb::engine
