#pragma once

// The one kernel, which hashes, gathers, scatters and patches tensors where they lie. Its tasks and
// buffers are in pinned memory of the host, so it needs no memory on the device.

#include "device/kernel/xxh3.hpp"

namespace ckptdb::engine::kernel {

/// What the threads of a block share. The task is copied here, since pinned memory is far away.
struct Shared {
  Task task;
  Dimension dimensions[kMostDimensions];
  xxh3::Sums sums;
};

/// One byte of sample_of().
inline u8 sample_byte(const Run& run, u32 number) {
  constexpr u64 kGoldenRatio = 0x9e3779b97f4a7c15;
  const u32 word_size = run.task.word_size;
  const u64 position = ((number + 1) * kGoldenRatio >> 32) * (run.task.size / word_size) >> 32;
  return static_cast<u8>(run.read(position * word_size, word_size) * kGoldenRatio >> 56);
}

inline void hash(const Run& run, xxh3::Sums& sums) {
  const u32 size = run.task.size;
  const bool is_long = size > xxh3::kLongestShortInput;
  if (is_long) {
    xxh3::accumulate(run, size, sums);
  }
  on_each_thread([&](u32 thread) {
    auto& digest = item_at<PageDigest>(run.task.buffer);
    if (thread < sizeof digest.sample) {
      digest.sample[thread] = sample_byte(run, thread);
    } else if (thread == kThreads - 1) {
      const WordPair halves = is_long ? xxh3::finish_long(size, sums) : xxh3::hash_short(run, size);
      digest.low = halves.first;
      digest.high = halves.second;
    }
  });
}

/// The buffer is accessed 16 bytes at a time whatever the tensor's unit, since it is across the
/// bus.
inline void copy(const Run& run, bool gathers) {
  on_each_thread([&](u32 thread) {
    const u32 tail = run.task.size / 16 * 16;
    for (u32 at = 16 * thread; at < tail; at += 16 * kThreads) {
      auto& pair = item_at<WordPair>(run.task.buffer + at);
      if (gathers) {
        pair = run.read_pair(at);
      } else {
        run.write_pair(at, pair);
      }
    }
    if (const u32 at = tail + thread; at < run.task.size && gathers) {
      store(run.task.buffer + at, 1, run.read(at, 1));
    } else if (at < run.task.size) {
      run.write(at, 1, load(run.task.buffer + at, 1));
    }
  });
}

/// No position occurs twice.
inline void add(const Run& run) {
  on_each_thread([&](u32 thread) {
    const u32 word_size = run.task.word_size;
    const u64 positions = run.task.buffer + start_of_positions(run.task.size, word_size);
    for (u64 at = thread; at < run.task.size; at += kThreads) {
      const u64 offset = load(positions + 4 * at, 4) * word_size;
      const u64 difference = load(run.task.buffer + at * word_size, word_size);
      run.write(offset, word_size, run.read(offset, word_size) + difference);
    }
  });
}

/// For all threads of the block with this number. `tasks` is the address of a Task for each block.
inline void run_block(u64 tasks, u32 block, Shared& shared) {
  const Task& task = shared.task;
  on_each_thread([&](u32 thread) {
    if (thread == 0) {
      shared.task = item_at<Task>(tasks + block * sizeof(Task));
    }
  });
  on_each_thread([&](u32 dim) {
    if (dim < task.tensor.rank) {
      shared.dimensions[dim] = item_at<Dimension>(task.tensor.dimensions + dim * sizeof(Dimension));
    }
  });
  const Run run{task, shared.dimensions};
  if (task.operation == Operation::Hash) {
    hash(run, shared.sums);
  } else if (task.operation == Operation::Add) {
    add(run);
  } else {
    copy(run, task.operation == Operation::Gather);
  }
}

#ifdef __CUDACC__
// With four blocks on a multiprocessor, some read memory while others scramble.
extern "C" __global__ void __launch_bounds__(kThreads, 4) ckptdb_run_tasks(u64 tasks) {
  __shared__ Shared shared;
  run_block(tasks, blockIdx.x, shared);
}
#endif

}  // namespace ckptdb::engine::kernel
