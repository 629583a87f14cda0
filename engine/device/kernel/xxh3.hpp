#pragma once

// XXH3-128 with seed 0, as xxHash's specification defines it, for a block of threads.
//
// A long input is cut into blocks of 1 KiB, and those into 16 stripes of eight words. A block's
// stripes only add to the eight accumulators, so all the blocks are summed at once. What has to run
// in order is one scramble of each accumulator for each block.

#include "device/kernel/memory.hpp"

namespace ckptdb::engine::kernel::xxh3 {

constexpr u64 kPrime1 = 0x9e3779b185ebca87;
constexpr u64 kPrime2 = 0xc2b2ae3d27d4eb4f;
constexpr u64 kPrime3 = 0x165667b19e3779f9;
constexpr u64 kPrime4 = 0x85ebca77c2b2ae63;
constexpr u64 kPrime5 = 0x27d4eb2f165667c5;
constexpr u64 kSmallPrime1 = 0x9e3779b1;
constexpr u64 kSmallPrime2 = 0x85ebca77;
constexpr u64 kSmallPrime3 = 0xc2b2ae3d;

/// The default secret, as little-endian words.
const u64 kSecret[] = {
    0xbe4ba423396cfeb8, 0x1cad21f72c81017c, 0xdb979083e96dd4de, 0x1f67b3b7a4a44072,
    0x78e5c0cc4ee679cb, 0x2172ffcc7dd05a82, 0x8e2443f7744608b8, 0x4c263a81e69035e0,
    0xcb00c391bb52283c, 0xa32e531b8b65d088, 0x4ef90da297486471, 0xd8acdea946ef1938,
    0x3f349ce33f76faa8, 0x1d4f0bc7c7bbdcf9, 0x3159b4cd4be0518a, 0x647378d9c97e9fc8,
    0xc3ebd33483acc5ea, 0xeb6313faffa081c5, 0x49daf0b751dd0d17, 0x9e68d429265516d3,
    0xfca1477d58be162b, 0xce31d07ad1b8f88f, 0x280416958f3acb45, 0x7e404bbbcafbd7af};
const u64 kFirstAccumulators[] = {kSmallPrime3, kPrime1,      kPrime2, kPrime3,
                                  kPrime4,      kSmallPrime2, kPrime5, kSmallPrime1};

constexpr u32 kLanes = 8;
constexpr u32 kStripeSize = 64;
constexpr u32 kStripesInBlock = 16;
constexpr u32 kBlockSize = kStripeSize * kStripesInBlock;
constexpr u32 kLongestShortInput = 240;

/// The memory that the threads share.
struct Sums {
  u64 of_block[kMostHashedBytes / kBlockSize][kLanes];
  u64 accumulators[kLanes];
};

/// The secret's eight bytes from any offset.
inline u64 secret_at(u32 offset) {
  const u32 shift = offset % 8 * 8;
  const u64 lower = kSecret[offset / 8] >> shift;
  return shift == 0 ? lower : lower | kSecret[offset / 8 + 1] << (64 - shift);
}

inline u64 low_half(u64 word) { return word & 0xffffffff; }
inline u64 shift_mix(u64 word, u32 bits) { return word ^ word >> bits; }
inline u64 folded_product(u64 a, u64 b) { return a * b ^ multiply_high(a, b); }
inline u64 avalanche(u64 word) { return shift_mix(shift_mix(word, 37) * 0x165667919e3779f9, 32); }

inline u64 reverse_bytes(u64 word) {
  u64 reversed = 0;
  for (u32 at = 0; at < 8; ++at) {
    reversed = reversed << 8 | (word >> (8 * at) & 0xff);
  }
  return reversed;
}

inline WordPair hash_1_to_3(const Run& run, u32 size) {
  const u64 packed =
      run.read(size - 1, 1) | size << 8 | run.read(0, 1) << 16 | run.read(size / 2, 1) << 24;
  const u64 reversed = reverse_bytes(packed) >> 32;
  const auto finish = [](u64 input, u64 key) {
    const u64 keyed = low_half(input ^ shift_mix(key, 32));
    return shift_mix(shift_mix(shift_mix(keyed, 33) * kPrime2, 29) * kPrime3, 32);
  };
  return {finish(packed, kSecret[0]), finish(reversed << 13 | reversed >> 19, kSecret[1])};
}

inline WordPair hash_4_to_8(const Run& run, u32 size) {
  const u64 keyed = (run.read(0, 4) | run.read(size - 4, 4) << 32) ^ kSecret[2] ^ kSecret[3];
  const u64 factor = kPrime1 + 4 * size;
  const u64 high = multiply_high(keyed, factor) + 2 * keyed * factor;
  const u64 low = keyed * factor ^ high >> 3;
  return {shift_mix(shift_mix(low, 35) * 0x9fb21c651e98df25, 28), avalanche(high)};
}

inline WordPair hash_9_to_16(const Run& run, u32 size) {
  const u64 last = run.read(size - 8, 8);
  const u64 both = run.read(0, 8) ^ last ^ kSecret[4] ^ kSecret[5];
  const u64 keyed = last ^ kSecret[6] ^ kSecret[7];
  const u64 high = multiply_high(both, kPrime1) + keyed + low_half(keyed) * (kSmallPrime2 - 1);
  const u64 low = (both * kPrime1 + (static_cast<u64>(size - 1) << 54)) ^ reverse_bytes(high);
  return {avalanche(low * kPrime2), avalanche(multiply_high(low, kPrime2) + high * kPrime2)};
}

inline u64 mix(WordPair words, u32 key) {
  return folded_product(words.first ^ secret_at(key), words.second ^ secret_at(key + 8));
}

inline WordPair hash_17_to_240(const Run& run, u32 size) {
  u64 a = size * kPrime1;
  u64 b = 0;
  const auto absorb = [&](u32 one_offset, u32 other_offset, u32 key) {
    const WordPair one = run.read_pair(one_offset);
    const WordPair other = run.read_pair(other_offset);
    a = (a + mix(one, key)) ^ (other.first + other.second);
    b = (b + mix(other, key + 16)) ^ (one.first + one.second);
  };
  if (size <= 128) {
    for (u32 round = (size + 31) / 32; round-- > 0;) {
      absorb(16 * round, size - 16 * (round + 1), 32 * round);
    }
  } else {
    for (u32 at = 0; at + 32 <= size; at += 32) {
      absorb(at, at + 16, at < 128 ? at : at - 125);
      if (at == 96) {
        a = avalanche(a);
        b = avalanche(b);
      }
    }
    absorb(size - 16, size - 32, 103);
  }
  return {avalanche(a + b), 0 - avalanche(a * kPrime1 + b * kPrime4 + size * kPrime2)};
}

/// The low and high half of the hash of up to kLongestShortInput bytes, for one thread.
inline WordPair hash_short(const Run& run, u32 size) {
  return size <= 3    ? hash_1_to_3(run, size)
         : size <= 8  ? hash_4_to_8(run, size)
         : size <= 16 ? hash_9_to_16(run, size)
                      : hash_17_to_240(run, size);
}

/// What a lane gains from one stripe: its partner's word, and a product of its own.
inline u64 gain(u64 own, u64 partners, u64 key) {
  return partners + low_half(own ^ key) * ((own ^ key) >> 32);
}

/// Sums two lanes of some stripes of a block. Four threads in a row so read a stripe between them.
template <typename ReadPair>
void sum_stripes(const ReadPair& read_pair, u32 block, u32 lane, u32 stripes, Sums& sums) {
  WordPair sum{0, 0};
  for (u32 stripe = 0; stripe < stripes; ++stripe) {
    const WordPair words = read_pair(block * kBlockSize + stripe * kStripeSize + lane * 8);
    sum.first += gain(words.first, words.second, kSecret[stripe + lane]);
    sum.second += gain(words.second, words.first, kSecret[stripe + lane + 1]);
  }
  sums.of_block[block][lane] = sum.first;
  sums.of_block[block][lane + 1] = sum.second;
}

/// For all threads. Leaves the accumulators of an input longer than kLongestShortInput in `sums`.
inline void accumulate(const Run& run, u32 size, Sums& sums) {
  // The last block is never whole, since the input's last stripe has a key of its own.
  const u32 last_block = (size - 1) / kBlockSize;
  on_each_thread([&](u32 thread) {
    const bool is_plain = run.task.tensor.rank == 0 && run.unit_at(0, 16) == 16;
    const u64 start = run.task.tensor.address + run.task.offset;
    const u32 lane = thread % 4 * 2;
    for (u32 block = thread / 4; block <= last_block; block += kThreads / 4) {
      if (is_plain && block < last_block) {
        // Nearly all bytes come this way, where the loop unrolls into independent vector loads.
        sum_stripes([&](u32 offset) { return item_at<WordPair>(start + offset); }, block, lane,
                    kStripesInBlock, sums);
      } else {
        sum_stripes([&](u32 offset) { return run.read_pair(offset); }, block, lane,
                    block < last_block ? kStripesInBlock : (size - 1) % kBlockSize / kStripeSize,
                    sums);
      }
    }
  });
  on_each_thread([&](u32 lane) {
    if (lane >= kLanes) {
      return;
    }
    const u64 key = kSecret[16 + lane];
    u64 value = kFirstAccumulators[lane];
    for (u32 block = 0; block < last_block; ++block) {
      value = (shift_mix(value + sums.of_block[block][lane], 47) ^ key) * kSmallPrime1;
    }
    const auto last_word = [&](u32 of) { return run.read(size - kStripeSize + 8 * of, 8); };
    sums.accumulators[lane] = value + sums.of_block[last_block][lane] +
                              gain(last_word(lane), last_word(lane ^ 1), secret_at(121 + 8 * lane));
  });
}

/// The low and high half of the hash, for one thread after accumulate().
inline WordPair finish_long(u32 size, const Sums& sums) {
  const auto merge = [&](u64 value, u32 key) {
    for (u32 lane = 0; lane < kLanes; lane += 2) {
      value += mix({sums.accumulators[lane], sums.accumulators[lane + 1]}, key + 8 * lane);
    }
    return avalanche(value);
  };
  return {merge(size * kPrime1, 11), merge(~(size * kPrime2), 117)};
}

}  // namespace ckptdb::engine::kernel::xxh3
