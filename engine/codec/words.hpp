#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "codec/bytes.hpp"

// Codecs treat a page as unsigned words, of the width of its dtype's numbers, whose sums wrap.
namespace ckptdb::engine {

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

template <typename Word>
void add_to_word(std::byte* words, std::size_t at, Word difference) {
  store_word(words, at, static_cast<Word>(load_word<Word>(words, at) + difference));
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
