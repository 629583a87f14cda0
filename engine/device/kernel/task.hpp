#pragma once

// What the host asks of the kernel. Each block of threads does one task, on a run of a tensor's
// row-major bytes. NVRTC compiles this folder with no headers at all, so it uses no library.

namespace ckptdb::engine::kernel {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

constexpr u32 kThreads = 256;
constexpr u32 kMostDimensions = 64;
constexpr u32 kMostHashedBytes = 256 * 1024;

/// One of the dimensions outside a tensor's contiguous rows.
struct Dimension {
  u64 length;
  long long stride;  ///< In bytes.
};

/// Where a tensor's bytes lie.
struct Layout {
  u64 address;
  u64 row_size;    ///< The bytes in each contiguous row.
  u64 dimensions;  ///< The address of `rank` Dimensions, innermost first.
  u32 rank;        ///< 0 if the tensor is one row.
  u32 unit;        ///< A power of two up to 16, to which every row's start and size are aligned.
};

enum class Operation : u16 {
  Hash,     ///< Writes a PageDigest of the run to the buffer.
  Gather,   ///< Copies the run to the buffer.
  Scatter,  ///< Copies the buffer to the run.
  Add,      ///< Adds words to the run. The buffer has the words, and then a u32 position for each.
};

struct Task {
  Layout tensor;
  u64 offset;  ///< Where the run starts.
  u64 buffer;  ///< A pinned address, aligned to 16.
  u32 size;    ///< The bytes in the run, or for Add the number of words.
  Operation operation;
  u16 word_size;
};

/// A page's Hash and Sample.
struct PageDigest {
  u64 low;
  u64 high;
  u8 sample[8];
};

/// Where the positions start in the buffer of an Add.
constexpr u64 start_of_positions(u64 count, u64 word_size) {
  return (count * word_size + 3) / 4 * 4;
}

}  // namespace ckptdb::engine::kernel
