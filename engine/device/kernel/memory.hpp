#pragma once

// How the kernel reads and writes a tensor of any strides and alignment, and the three things that
// it needs of its platform. A test supplies those three to run the same source on the CPU.

#include "device/kernel/task.hpp"

namespace ckptdb::engine::kernel {

#ifdef __CUDACC__
/// Calls `step` with the number of each of the block's threads, and returns once all are done.
template <typename Step>
void on_each_thread(const Step& step) {
  step(threadIdx.x);
  __syncthreads();
}

template <typename Item>
Item& item_at(u64 address) {
  return *reinterpret_cast<Item*>(address);
}

/// The upper half of the 128-bit product.
inline u64 multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }
#endif

struct alignas(16) WordPair {
  u64 first;
  u64 second;
};

/// `size` is 1, 2, 4 or 8, and divides the address.
inline u64 load(u64 address, u32 size) {
  return size == 8   ? item_at<u64>(address)
         : size == 4 ? item_at<u32>(address)
         : size == 2 ? item_at<u16>(address)
                     : item_at<u8>(address);
}

inline void store(u64 address, u32 size, u64 value) {
  if (size == 8) {
    item_at<u64>(address) = value;
  } else if (size == 4) {
    item_at<u32>(address) = static_cast<u32>(value);
  } else if (size == 2) {
    item_at<u16>(address) = static_cast<u16>(value);
  } else {
    item_at<u8>(address) = static_cast<u8>(value);
  }
}

/// The greatest power of two that divides both, of which one is not zero.
inline u32 common_alignment(u64 a, u64 b) { return static_cast<u32>((a | b) & (0 - (a | b))); }

/// A task's run of bytes. Offsets count from the start of the run.
struct Run {
  const Task& task;
  const Dimension* dimensions;

  [[nodiscard]] u64 address_of(u64 offset) const {
    const Layout& tensor = task.tensor;
    offset += task.offset;
    if (tensor.rank == 0) {
      return tensor.address + offset;
    }
    u64 address = tensor.address + offset % tensor.row_size;
    u64 rest = offset / tensor.row_size;
    for (u32 dim = 0; dim + 1 < tensor.rank; ++dim) {
      address += rest % dimensions[dim].length * static_cast<u64>(dimensions[dim].stride);
      rest /= dimensions[dim].length;
    }
    return address + rest * static_cast<u64>(dimensions[tensor.rank - 1].stride);
  }

  /// The most bytes that one access may take, of the `size` bytes at `offset`.
  [[nodiscard]] u32 unit_at(u64 offset, u64 size) const {
    return common_alignment(task.tensor.unit, (task.offset + offset) | size);
  }

  /// A little-endian word of 1, 2, 4 or 8 bytes, from any offset. Inlining this at each use would
  /// make the kernel take seconds to compile.
  [[nodiscard]] __attribute__((noinline)) u64 read(u64 offset, u32 size) const {
    const u32 unit = unit_at(offset, size);
    u64 word = 0;
    for (u32 at = 0; at < size; at += unit) {
      word |= load(address_of(offset + at), unit) << (8 * at);
    }
    return word;
  }

  __attribute__((noinline)) void write(u64 offset, u32 size, u64 word) const {
    const u32 unit = unit_at(offset, size);
    for (u32 at = 0; at < size; at += unit) {
      store(address_of(offset + at), unit, word >> (8 * at));
    }
  }

  [[nodiscard]] __attribute__((noinline)) WordPair read_pair(u64 offset) const {
    return unit_at(offset, 16) == 16 ? item_at<WordPair>(address_of(offset))
                                     : WordPair{read(offset, 8), read(offset + 8, 8)};
  }

  void write_pair(u64 offset, WordPair pair) const {
    if (unit_at(offset, 16) == 16) {
      item_at<WordPair>(address_of(offset)) = pair;
    } else {
      write(offset, 8, pair.first);
      write(offset + 8, 8, pair.second);
    }
  }
};

}  // namespace ckptdb::engine::kernel
