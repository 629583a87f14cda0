#include "codec/vector_loops.hpp"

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

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
using Loops = VectorLoops;
#else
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

struct Loops final : VectorLoops {
  std::size_t compare(ByteView a, ByteView b, ChangedBlock*& end) const override {
    ChangedBlock* next = end;
    const std::size_t whole = round_down(a.size(), kComparedBlock);
    HWY_UNROLL(2)
    for (std::size_t offset = 0; offset < whole; offset += kComparedBlock) {
      std::uint64_t equal = 0;
      HWY_UNROLL(4)
      for (std::size_t at = 0; at < kComparedBlock; at += kVectorSize) {
        std::uint64_t bits = 0;
        hn::StoreMaskBits(kBytes, load(&a[offset + at]) == load(&b[offset + at]),
                          reinterpret_cast<std::uint8_t*>(&bits));
        equal |= bits << at;
      }
      // Changes fall at random, so each block is kept or dropped without a branch.
      *next = {static_cast<std::uint32_t>(offset), ~equal};
      next += ~equal != 0 ? 1 : 0;
    }
    end = next;
    return whole;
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
#endif

const VectorLoops* loops() {
  static constexpr Loops kLoops;
  return &kLoops;
}

}  // namespace
}  // namespace ckptdb::engine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

namespace ckptdb::engine {

#ifndef CKPTDB_HIGHWAY
const VectorLoops& vector_loops() {
  static constexpr VectorLoops kNoVectors;
  return kNoVectors;
}
#elif HWY_ONCE
HWY_EXPORT(loops);
const VectorLoops& vector_loops() { return *HWY_DYNAMIC_DISPATCH(loops)(); }
#endif

}  // namespace ckptdb::engine
