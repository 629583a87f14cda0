#pragma once

// Reports an export's progress to its callback: at most every 50 ms, and always at the end.

#include <chrono>
#include <cstdint>

#include "ckptdb/options.hpp"

namespace ckptdb::formats {

class ProgressMeter {
 public:
  ProgressMeter(const Progress& progress, std::uint64_t total)
      : progress_(progress), total_(total) {}

  void add(std::uint64_t bytes) {
    done_ += bytes;
    const auto now = std::chrono::steady_clock::now();
    if (progress_ && (done_ == total_ || now - last_report_ >= std::chrono::milliseconds(50))) {
      last_report_ = now;
      progress_(done_, total_);
    }
  }

 private:
  const Progress& progress_;
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  std::chrono::steady_clock::time_point last_report_{};
};

}  // namespace ckptdb::formats
