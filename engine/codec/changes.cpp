#include "codec/changes.hpp"

#include <algorithm>

#include "codec/bits.hpp"
#include "codec/vector_loops.hpp"

namespace ckptdb::engine {
namespace {

/// Sets a bit in `marks` for each word that differs.
template <typename Word>
void mark_changes(ByteView before, ByteView after, std::span<std::byte> marks) {
  std::size_t at = vector_loops().mark_changes(before, after, sizeof(Word), marks.data());
  std::ranges::fill(marks.subspan(at / 8), std::byte{0});
  for (; at < after.size() / sizeof(Word); ++at) {
    const bool differs = load_word<Word>(before.data(), at) != load_word<Word>(after.data(), at);
    marks[at / 8] |= static_cast<std::byte>(differs ? 1U << (at % 8) : 0U);
  }
}

}  // namespace

std::optional<Changes> ChangeFinder::find(ByteView before, ByteView after, std::uint64_t word_size,
                                          std::uint64_t most) {
  return with_word_type(word_size, after.size(), [&]<typename Word>(Word /*zero*/) {
    constexpr std::size_t kMarksAtOnce = 512;
    const std::uint64_t words = after.size() / sizeof(Word);
    const auto marks = marks_.take(divide_up(words, 8));
    mark_changes<Word>(before, after, marks);

    const auto positions =
        positions_.take_as<std::uint32_t>(std::min(most, words) + 8 * kMarksAtOnce + kSpareOnes);
    std::size_t count = 0;
    for (std::size_t at = 0; at < marks.size() && count <= most; at += kMarksAtOnce) {
      count += list_ones(marks.subspan(at, std::min(kMarksAtOnce, marks.size() - at)),
                         static_cast<std::uint32_t>(8 * at), &positions[count]);
    }
    if (count > most) {
      return std::optional<Changes>();
    }
    const auto differences = differences_.take_as<std::uint64_t>(count);
    for (std::size_t at = 0; at < count; ++at) {
      differences[at] = static_cast<Word>(load_word<Word>(after.data(), positions[at]) -
                                          load_word<Word>(before.data(), positions[at]));
    }
    return std::optional<Changes>({word_size, words, positions.first(count), differences});
  });
}

}  // namespace ckptdb::engine
