#pragma once

// Statistics of a tensor, and of its change between two snapshots. Tensors of any size are measured
// in bounded memory, and from checked reads.

#include <cstdint>
#include <limits>
#include <string>

#include "ckptdb/snapshot.hpp"
#include "progress_bar.hpp"

namespace ckptdb::cli {

struct Statistics {
  std::uint64_t numbers = 0;
  std::uint64_t zeros = 0;
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  // These are of the finite numbers.
  std::uint64_t finite = 0;
  double least = std::numeric_limits<double>::infinity();
  double greatest = -std::numeric_limits<double>::infinity();
  double mean = 0;
  double squared_deviations = 0;

  /// Of the population.
  [[nodiscard]] double standard_deviation() const;
};

/// `slice` has a range for every dimension.
[[nodiscard]] Statistics measure(const Snapshot& snapshot, const std::string& name,
                                 const Slice& slice, const AddProgress& add_progress);

struct Change {
  std::uint64_t items = 0;
  std::uint64_t changed = 0;  ///< In any bit.
  std::uint64_t new_nans = 0;
  std::uint64_t new_infinities = 0;
  // These leave out what is not finite.
  double largest = 0;
  double squared_change = 0;
  double squared_before = 0;

  /// The norm of the change over the norm of what was there. Infinite if that was zero.
  [[nodiscard]] double relative() const;
  Change& operator+=(const Change& other);
};

/// "3 new NaN, 1 new inf", or nothing.
[[nodiscard]] std::string warning_of(const Change& change);
/// Whether they have one dtype and shape, as measure_change() needs.
[[nodiscard]] bool are_comparable(const TensorInfo& before, const TensorInfo& after);
[[nodiscard]] Change measure_change(const Snapshot& before, const Snapshot& after,
                                    const std::string& name, const AddProgress& add_progress);

[[nodiscard]] Slice whole_of(const Shape& shape);
[[nodiscard]] Shape lengths_of(const Slice& slice);
[[nodiscard]] inline std::uint64_t size_of(const TensorInfo& tensor) {
  return byte_size(tensor.dtype, tensor.shape);
}

}  // namespace ckptdb::cli
