#pragma once

// Shows the progress of long work on standard error, if that is a terminal. While a bar exists, the
// first SIGINT or SIGTERM throws Interrupted, so that the work can remove what it has half written.

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <string>

#include "ckptdb/options.hpp"

namespace ckptdb::cli {

/// Told how many more bytes have been gone through.
using AddProgress = std::function<void(std::uint64_t bytes)>;

class Interrupted : public std::exception {
 public:
  explicit Interrupted(int signal) : signal_(signal) {}
  [[nodiscard]] int signal() const { return signal_; }

 private:
  int signal_;
};

class ProgressBar {
 public:
  explicit ProgressBar(std::string label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // Each is valid as long as this is.
  [[nodiscard]] Progress callback();
  [[nodiscard]] AddProgress counter(std::uint64_t total);
  /// For OpenOptions.
  [[nodiscard]] std::function<void()> while_waiting();

 private:
  /// Throws Interrupted if a signal has come.
  [[nodiscard]] bool is_time_to_draw();
  void update(std::uint64_t done, std::uint64_t total);

  std::string label_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point last_drawn_ = start_;
  bool is_drawn_ = false;
};

}  // namespace ckptdb::cli
