#include "codec/patch.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "codec/vector_loops.hpp"
#include "core/arithmetic.hpp"

namespace ckptdb::engine {
namespace {

/// A shorter run saves less in gaps than it costs to start a group and then another.
constexpr std::size_t kShortestRun = 8;
constexpr std::uint32_t kWidestGap = 255;
/// Up to here, a wider gap is bridged by adding zero to words within it.
constexpr std::uint32_t kWidestBridge = 3 * kWidestGap;

using Positions = std::span<const std::uint32_t>;

bool starts_with_run(Positions words) {
  return words.size() >= kShortestRun && words[kShortestRun - 1] - words[0] == kShortestRun - 1;
}

Positions first_group(Positions words, bool is_run) {
  std::size_t count = 1;
  for (; count < words.size(); ++count) {
    const std::uint32_t gap = words[count] - words[count - 1] - 1;
    if (is_run ? gap > 0 : gap > kWidestBridge || starts_with_run(words.subspan(count))) {
      break;
    }
  }
  return words.first(count);
}

std::uint64_t sixty_fourths(std::uint64_t first, std::uint64_t last, std::uint64_t whole) {
  const std::uint64_t all = ~std::uint64_t{0};
  return all << (first * 64 / whole) & all >> (63 - last * 64 / whole);
}

template <typename Word>
void add_to_word(std::byte* words, std::size_t at, Word difference) {
  store_word(words, at, static_cast<Word>(load_word<Word>(words, at) + difference));
}

/// Adds to `kCount` scattered words from `next` on, and returns the word after the last. The
/// positions come first, so that one check serves them all.
template <typename Word, std::size_t kCount>
std::uint64_t add_scattered(const std::byte* gaps, const std::byte* differences, std::uint64_t next,
                            std::span<std::byte> page) {
  std::array<std::uint64_t, kCount> positions{};
  for (std::size_t at = 0; at < kCount; ++at) {
    next += std::to_integer<std::uint8_t>(gaps[at]);
    positions[at] = next + at;
  }
  expect(positions.back() < page.size() / sizeof(Word), "patches bytes outside its page");
  for (std::size_t at = 0; at < kCount; ++at) {
    add_to_word(page.data(), positions[at], load_word<Word>(differences, at));
  }
  return next + kCount;
}

template <typename Word>
std::uint64_t apply_groups(ByteReader& in, std::span<std::byte> page) {
  constexpr std::size_t kAtOnce = 8;
  const std::uint64_t words = page.size() / sizeof(Word);
  std::uint64_t written = 0;
  for (std::uint64_t next = 0; !in.at_end();) {
    next += in.varint_up_to(words);
    const std::uint64_t first = next;
    const std::uint64_t header = in.varint_up_to(2 * words + 1);
    const std::uint64_t count = header / 2;
    expect(count > 0 && fits_within(next, count, words), "patches bytes outside its page");
    const ByteView gaps = in.raw(header % 2 * count);
    const std::byte* const differences = in.raw(count * sizeof(Word)).data();
    if (gaps.empty()) {
      for (std::uint64_t at = 0; at < count; ++at) {
        add_to_word(page.data(), next++, load_word<Word>(differences, at));
      }
    }
    std::uint64_t at = 0;
    for (; at + kAtOnce <= gaps.size(); at += kAtOnce) {
      next = add_scattered<Word, kAtOnce>(&gaps[at], differences + at * sizeof(Word), next, page);
    }
    for (; at < gaps.size(); ++at) {
      next = add_scattered<Word, 1>(&gaps[at], differences + at * sizeof(Word), next, page);
    }
    written |= sixty_fourths(first, next - 1, words);
  }
  return written;
}

}  // namespace

std::span<const ChangedBlock> compare(ByteView a, ByteView b, std::vector<ChangedBlock>& scratch) {
  scratch.resize(std::max<std::size_t>(scratch.size(), a.size() / kComparedBlock + 1));
  ChangedBlock* end = scratch.data();
  for (auto first = vector_loops().compare(a, b, end); first < a.size(); first += kComparedBlock) {
    const std::size_t size = std::min<std::size_t>(kComparedBlock, a.size() - first);
    if (std::memcmp(&a[first], &b[first], size) != 0) {
      std::uint64_t bytes = 0;
      for (std::size_t at = 0; at < size; ++at) {
        bytes |= std::uint64_t{a[first + at] != b[first + at]} << at;
      }
      *end++ = {static_cast<std::uint32_t>(first), bytes};
    }
  }
  return {scratch.data(), end};
}

std::optional<ByteView> PatchEncoder::encode(ByteView before, ByteView after,
                                             std::uint64_t word_size, std::uint64_t most_bytes) {
  const bool fits = with_word_type(word_size, after.size(), [&]<typename Word>(Word /*zero*/) {
    return list_changed_words<Word>(before, after, most_bytes / sizeof(Word)) &&
           write_groups<Word>(before, after, most_bytes);
  });
  return fits ? std::optional(patch_.bytes()) : std::nullopt;
}

template <typename Word>
bool PatchEncoder::list_changed_words(ByteView before, ByteView after, std::uint64_t most) {
  constexpr std::uint32_t kWidth = sizeof(Word);
  constexpr std::uint64_t kOneWord = (1U << kWidth) - 1;
  changed_.clear();
  for (const ChangedBlock& block : compare(before, after, blocks_)) {
    for (std::uint64_t bytes = block.bytes; bytes != 0;) {
      const auto word = static_cast<std::uint32_t>(std::countr_zero(bytes)) / kWidth;
      changed_.push_back(block.offset / kWidth + word);
      bytes &= ~(kOneWord << (word * kWidth));
    }
    if (changed_.size() > most) {
      return false;
    }
  }
  return true;
}

template <typename Word>
bool PatchEncoder::write_groups(ByteView before, ByteView after, std::uint64_t most_bytes) {
  const std::size_t most_steps = changed_.size() + after.size() / sizeof(Word) / kWidestGap;
  gaps_.resize(std::max(gaps_.size(), most_steps));
  differences_.resize(std::max(differences_.size(), most_steps * sizeof(Word)));
  std::byte* const gaps = gaps_.data();
  std::byte* const differences = differences_.data();
  patch_.clear();
  patch_.varint(sizeof(Word));
  std::uint32_t next = 0;
  for (Positions rest = changed_; !rest.empty() && patch_.size() <= most_bytes;) {
    const bool is_run = starts_with_run(rest);
    const Positions group = first_group(rest, is_run);
    rest = rest.subspan(group.size());
    patch_.varint(group[0] - next);
    next = group[0];
    std::size_t count = 0;
    for (std::size_t reached = 0; reached < group.size(); ++count) {
      const std::uint32_t word = std::min(group[reached], next + kWidestGap);
      gaps[count] = static_cast<std::byte>(word - next);
      store_word(differences, count,
                 static_cast<Word>(load_word<Word>(after.data(), word) -
                                   load_word<Word>(before.data(), word)));
      reached += word == group[reached] ? 1U : 0U;
      next = word + 1;
    }
    const bool has_gaps = !is_run && count > 1;
    patch_.varint(2 * count + (has_gaps ? 1 : 0));
    patch_.raw({gaps, has_gaps ? count : 0});
    patch_.raw({differences, count * sizeof(Word)});
  }
  return patch_.size() <= most_bytes;
}

std::uint64_t apply_patch(ByteView patch, std::span<std::byte> page) {
  ByteReader in(patch);
  return with_word_type(in.varint(), page.size(),
                        [&]<typename Word>(Word /*zero*/) { return apply_groups<Word>(in, page); });
}

}  // namespace ckptdb::engine
