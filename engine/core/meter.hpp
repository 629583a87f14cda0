#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "ckptdb/options.hpp"

namespace ckptdb::engine {

/// Reports the progress of a call that has many parts. For the calling thread only.
class Meter {
 public:
  /// `progress` must outlive this.
  explicit Meter(const Progress& progress) : progress_(progress) {}

  void expect(std::uint64_t bytes) { total_ += bytes; }
  /// Cheap enough to call for each small piece of work, with no bytes if it only lets the caller
  /// stop the work.
  void advance(std::uint64_t bytes = 0) {
    done_ += bytes;
    if (Clock::now() - last_report_ >= std::chrono::milliseconds(50)) {
      report(done_);
    }
  }
  /// For a part that has a total of its own, and counts here as the next `bytes`.
  [[nodiscard]] Progress part(std::uint64_t bytes) {
    done_ += bytes;
    return [this, start = done_ - bytes, bytes](std::uint64_t done, std::uint64_t total) {
      const double share = total == 0 ? 1 : static_cast<double>(done) / static_cast<double>(total);
      report(start + static_cast<std::uint64_t>(share * static_cast<double>(bytes)));
    };
  }

 private:
  using Clock = std::chrono::steady_clock;

  void report(std::uint64_t done) {
    last_report_ = Clock::now();
    if (progress_) {
      progress_(std::min(done, total_), total_);
    }
  }

  const Progress& progress_;
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
  Clock::time_point last_report_ = Clock::now();
};

}  // namespace ckptdb::engine
