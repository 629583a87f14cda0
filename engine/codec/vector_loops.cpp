#include "codec/vector_loops.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/arithmetic.hpp"

#ifdef CKPTDB_HIGHWAY
// Highway compiles this file once for each target. A few targets keep the build short.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_SSSE3 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#define HWY_TARGET_INCLUDE "codec/vector_loops.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>  // Before highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ckptdb::engine::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<std::uint8_t> kBytes;
constexpr std::size_t kVectorSize = hn::MaxLanes(kBytes);
static_assert(kVectorSize == 16 || kVectorSize == 32);
using Vector = hn::Vec<decltype(kBytes)>;

template <typename Word = std::uint8_t>
HWY_INLINE auto load(const std::byte* from) {
  const Vector bytes = hn::LoadU(kBytes, reinterpret_cast<const std::uint8_t*>(from));
  return hn::BitCast(hn::ScalableTag<Word>(), bytes);
}

template <typename Words>
HWY_INLINE void store(Words words, std::byte* to) {
  hn::StoreU(hn::BitCast(kBytes, words), kBytes, reinterpret_cast<std::uint8_t*>(to));
}

template <typename Word, std::size_t kWidth = sizeof(Word), int kRounds = std::countr_zero(kWidth)>
std::size_t split_words(ByteView words, bool is_rotated, std::byte* planes, const std::byte* base) {
  const hn::ScalableTag<std::make_signed_t<Word> > signed_lanes;
  const std::size_t count = words.size() / kWidth;
  const std::size_t whole = round_down(count, kVectorSize);
  HWY_UNROLL(2)
  for (std::size_t at = 0; at < whole; at += kVectorSize) {
    Vector after[kRounds + 1U][kWidth];
    HWY_UNROLL(8)
    for (std::size_t part = 0; part < kWidth; ++part) {
      const std::size_t offset = at * kWidth + part * kVectorSize;
      auto word = load<Word>(&words[offset]);
      if (base != nullptr) {
        word = word - load<Word>(base + offset);
        const auto is_negative = hn::BroadcastSignBit(hn::BitCast(signed_lanes, word));
        word = (word + word) ^ hn::BitCast(hn::ScalableTag<Word>(), is_negative);
      } else if (is_rotated) {
        word = (word + word) | hn::ShiftRight<8 * kWidth - 1>(word);
      }
      after[0][part] = hn::BitCast(kBytes, word);
    }
    // Each round puts the even bytes before the odd ones. The last leaves one plane in each vector.
    HWY_UNROLL(3)
    for (int round = 0; round < kRounds; ++round) {
      auto [from, to] = std::pair(after[round], after[round + 1]);
      HWY_UNROLL(4)
      for (std::size_t pair = 0; pair < kWidth / 2; ++pair) {
        to[pair] = hn::ConcatEven(kBytes, from[2 * pair + 1], from[2 * pair]);
        to[kWidth / 2 + pair] = hn::ConcatOdd(kBytes, from[2 * pair + 1], from[2 * pair]);
      }
    }
    HWY_UNROLL(8)
    for (std::size_t byte = 0; byte < kWidth; ++byte) {
      store(after[kRounds][byte], planes + byte * count + at);
    }
  }
  return whole;
}

template <typename Word, std::size_t kWidth = sizeof(Word), int kRounds = std::countr_zero(kWidth)>
std::size_t join_words(Planes planes, bool is_rotated, std::span<std::byte> words,
                       const std::byte* base) {
  const hn::ScalableTag<Word> lanes;
  const std::size_t whole = round_down(words.size() / kWidth, kVectorSize);
  HWY_UNROLL(2)
  for (std::size_t at = 0; at < whole; at += kVectorSize) {
    Vector after[kRounds + 1U][kWidth];
    HWY_UNROLL(8)
    for (std::size_t byte = 0; byte < kWidth; ++byte) {
      after[0][byte] = load(planes[byte] + at);
    }
    HWY_UNROLL(3)
    for (int round = 0; round < kRounds; ++round) {
      auto [from, to] = std::pair(after[round], after[round + 1]);
      HWY_UNROLL(4)
      for (std::size_t pair = 0; pair < kWidth / 2; ++pair) {
        to[2 * pair] = hn::InterleaveLower(kBytes, from[pair], from[kWidth / 2 + pair]);
        to[2 * pair + 1] = hn::InterleaveUpper(kBytes, from[pair], from[kWidth / 2 + pair]);
      }
    }
    HWY_UNROLL(8)
    for (std::size_t part = 0; part < kWidth; ++part) {
      auto word = hn::BitCast(lanes, after[kRounds][part]);
      if constexpr (kVectorSize == 32 && kWidth > 1) {
        // Interleaving stays within 16 bytes, so the vectors' lower halves hold the first words.
        const auto first = hn::BitCast(lanes, after[kRounds][2 * part % kWidth]);
        const auto second = hn::BitCast(lanes, after[kRounds][2 * part % kWidth + 1]);
        word = part < kWidth / 2 ? hn::ConcatLowerLower(lanes, second, first)
                                 : hn::ConcatUpperUpper(lanes, second, first);
      }
      const std::size_t offset = at * kWidth + part * kVectorSize;
      if (base != nullptr) {
        const auto is_negative = hn::VecFromMask(lanes, hn::TestBit(word, hn::Set(lanes, Word{1})));
        word = load<Word>(base + offset) + (hn::ShiftRight<1>(word) ^ is_negative);
      } else if (is_rotated) {
        word = hn::ShiftRight<1>(word) | hn::ShiftLeft<8 * kWidth - 1>(word);
      }
      store(word, &words[offset]);
    }
  }
  return whole;
}

template <typename Word>
std::size_t mark_words(ByteView a, ByteView b, std::byte* marks) {
  constexpr std::size_t kLanes = kVectorSize / sizeof(Word);
  const std::size_t blocks = a.size() / sizeof(Word) / 64;
  for (std::size_t block = 0; block < blocks; ++block) {
    std::uint64_t equal = 0;
    HWY_UNROLL(16)
    for (std::size_t word = 0; word < 64; word += kLanes) {
      const std::size_t offset = (64 * block + word) * sizeof(Word);
      std::uint64_t bits = 0;
      hn::StoreMaskBits(hn::ScalableTag<Word>(), load<Word>(&a[offset]) == load<Word>(&b[offset]),
                        reinterpret_cast<std::uint8_t*>(&bits));
      equal |= bits << word;
    }
    store_word(marks, block, ~equal);
  }
  return 64 * blocks;
}

constexpr hn::ScalableTag<std::uint32_t> kNumbers;
constexpr std::size_t kNumberLanes = kVectorSize / 4;

/// For each byte, the positions of its ones.
constexpr auto kOnesOfByte = [] {
  std::array<std::array<std::uint8_t, 8>, 256> table{};
  for (std::size_t byte = 0; byte < table.size(); ++byte) {
    std::size_t count = 0;
    for (std::uint8_t bit = 0; bit < 8; ++bit) {
      table[byte][count] = bit;
      count += byte >> bit & 1U;
    }
  }
  return table;
}();

/// Lists the ones of 64 bits. Ones fall at random, so neither way branches on each of them.
HWY_INLINE std::uint32_t* list_ones_in(std::uint64_t bits, std::uint32_t first,
                                       std::uint32_t* out) {
  const std::size_t count = hwy::PopCount(bits);
  if (count <= 3) {
    constexpr std::uint64_t kTopBit = std::uint64_t{1} << 63U;  // Spares a test for zero.
    HWY_UNROLL(3)
    for (std::size_t at = 0; at < 3; ++at, bits &= bits - 1) {
      out[at] = first + static_cast<std::uint32_t>(std::countr_zero(bits | kTopBit));
    }
    return out + count;
  }
  auto base = hn::Set(kNumbers, first);
  HWY_UNROLL(8)
  for (unsigned shift = 0; shift < 64; shift += 8) {
    const std::uint64_t byte = bits >> shift & 0xffU;
    for (std::size_t lane = 0; lane < 8; lane += kNumberLanes) {
      const auto ones =
          hn::LoadU(hn::Rebind<std::uint8_t, decltype(kNumbers)>(), &kOnesOfByte[byte][lane]);
      hn::StoreU(hn::PromoteTo(kNumbers, ones) + base, kNumbers, out + lane);
    }
    out += hwy::PopCount(byte);
    base = base + hn::Set(kNumbers, 8);
  }
  return out;
}

/// Calls `use(at, vector)` with the fields from each `at` on, and returns how many it has given.
/// Eight fields fill whole bytes, and each four of them lie within 16 bytes.
template <typename Use>
HWY_INLINE std::size_t unpack(const Fields& fields, std::size_t count, const Use& use) {
  constexpr unsigned kWidest = 32 - 7;
  const auto [bits, width] = fields;
  const std::size_t half = width / 2;  // The byte in which the fifth field starts.
  if (width > kWidest || bits.size() < half + 16) {
    return 0;
  }
  alignas(32) std::array<std::uint32_t, 8> bytes{};
  alignas(32) std::array<std::uint32_t, 8> shifts{};
  for (std::uint32_t field = 0; field < 8; ++field) {
    const std::uint32_t bit = field * width - (field < 4 ? 0 : 8 * (width / 2));
    bytes[field] = 0x03020100U + 0x01010101U * (bit / 8);
    shifts[field] = bit % 8;
  }
  const auto mask = hn::Set(kNumbers, (1U << width) - 1);
  const std::size_t in_reach = width == 0 ? count : 8 * ((bits.size() - half - 16) / width + 1);
  const std::size_t whole = std::min(count, in_reach);
  const auto* from = reinterpret_cast<const std::uint8_t*>(bits.data());
  for (std::size_t at = 0; at < whole; at += 8, from += width) {
    for (std::size_t lane = 0; lane < 8; lane += kNumberLanes) {
#if HWY_TARGET == HWY_AVX2
      const hn::Half<decltype(kBytes)> block;
      const Vector near =
          hn::Combine(kBytes, hn::LoadU(block, from + half), hn::LoadU(block, from));
#else
      const Vector near = hn::LoadU(kBytes, from + lane / 4 * half);
#endif
      const Vector order = hn::BitCast(kBytes, hn::Load(kNumbers, &bytes[lane]));
      const auto lanes = hn::BitCast(kNumbers, hn::TableLookupBytes(near, order));
      use(at + lane, (lanes >> hn::Load(kNumbers, &shifts[lane])) & mask);
    }
  }
  return whole;
}

struct Loops final : VectorLoops {
  std::size_t mark_changes(ByteView a, ByteView b, std::uint64_t word_size,
                           std::byte* marks) const override {
    return with_word_type(word_size, a.size(), [&]<typename Word>(Word /*zero*/) {
      return mark_words<Word>(a, b, marks);
    });
  }

  std::size_t list_ones(ByteView bits, std::uint32_t first, std::uint32_t*& end) const override {
    std::uint32_t* out = end;
    for (std::size_t at = 0; at < bits.size() / 8; ++at, first += 64) {
      out = list_ones_in(load_word<std::uint64_t>(bits.data(), at), first, out);
    }
    end = out;
    return round_down(bits.size(), 8);
  }

  std::size_t join_gaps(const Fields& lows, const std::uint32_t* ones, std::size_t count,
                        std::uint32_t* gaps) const override {
    const auto width = static_cast<int>(lows.width);
    return unpack(lows, count, [=](std::size_t at, auto low) HWY_ATTR {
      const auto high = hn::LoadU(kNumbers, ones + at + 1) - hn::LoadU(kNumbers, ones + at) -
                        hn::Set(kNumbers, 1);
      hn::StoreU(hn::ShiftLeftSame(high, width) | low, kNumbers, gaps + at);
    });
  }

  std::size_t unpack_differences(const Fields& values, std::uint32_t lowest, std::size_t count,
                                 std::uint32_t* out) const override {
    return unpack(values, count, [=](std::size_t at, auto value) HWY_ATTR {
      const auto zigzag = value + hn::Set(kNumbers, lowest);
      const auto sign = hn::Zero(kNumbers) - (zigzag & hn::Set(kNumbers, 1));
      hn::StoreU(hn::ShiftRight<1>(zigzag) ^ sign, kNumbers, out + at);
    });
  }

  std::size_t split(ByteView words, WordForm form, std::byte* planes,
                    const std::byte* base) const override {
    return with_word_type(form.size, words.size(), [&]<typename Word>(Word /*zero*/) {
      return split_words<Word>(words, form.is_rotated, planes, base);
    });
  }

  std::size_t join(const Planes& planes, WordForm form, std::span<std::byte> words,
                   const std::byte* base) const override {
    return with_word_type(form.size, words.size(), [&]<typename Word>(Word /*zero*/) {
      return join_words<Word>(planes, form.is_rotated, words, base);
    });
  }

  std::size_t stream(ByteView bytes, std::byte* to) const override {
    for (std::size_t at = 0; at < bytes.size(); at += kVectorSize) {
      hn::Stream(load(&bytes[at]), kBytes, reinterpret_cast<std::uint8_t*>(to + at));
    }
    return bytes.size();
  }

  void finish_streaming() const override { hwy::FlushStream(); }
};

const VectorLoops* loops() {
  static constexpr Loops kLoops;
  return &kLoops;
}
#endif

}  // namespace
}  // namespace ckptdb::engine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if !defined(CKPTDB_HIGHWAY) || HWY_ONCE
namespace ckptdb::engine {

// Highway's own dispatch is in its shared library, which can need a newer libgcc than a cluster
// has.
std::vector<const VectorLoops*> usable_vector_loops() {
  static constexpr VectorLoops kNoVectors;
  std::vector<const VectorLoops*> usable{&kNoVectors};
#ifdef CKPTDB_HIGHWAY
#if HWY_TARGETS & HWY_NEON
  usable.push_back(N_NEON::loops());
#endif
#if HWY_TARGETS & HWY_SSSE3
  if (__builtin_cpu_supports("ssse3")) {
    usable.push_back(N_SSSE3::loops());
  }
#endif
#if HWY_TARGETS & HWY_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
    usable.push_back(N_AVX2::loops());
  }
#endif
#endif
  return usable;
}

std::atomic<const VectorLoops*>& chosen_vector_loops() {
  static std::atomic<const VectorLoops*> chosen = usable_vector_loops().back();
  return chosen;
}

}  // namespace ckptdb::engine
#endif
