#include "progress_bar.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <utility>

#include "text.hpp"

namespace ckptdb::cli {
namespace {

constexpr const char* kClearLine = "\r\x1b[K";

std::atomic<int> received_signal = 0;

extern "C" void note_signal(int signal) {
  received_signal = signal;
  (void)std::signal(signal, SIG_DFL);
}

}  // namespace

ProgressBar::ProgressBar(std::string label) : label_(std::move(label)) {
  for (const int signal : {SIGINT, SIGTERM}) {
    if (std::signal(signal, note_signal) == SIG_IGN) {
      (void)std::signal(signal, SIG_IGN);  // A background job keeps ignoring what it was told to.
    }
  }
}

ProgressBar::~ProgressBar() {
  if (is_drawn_) {
    (void)std::fputs(kClearLine, stderr);
  }
}

Progress ProgressBar::callback() {
  return [this](std::uint64_t done, std::uint64_t total) { update(done, total); };
}

AddProgress ProgressBar::counter(std::uint64_t total) {
  return [this, total, done = std::uint64_t{0}](std::uint64_t bytes) mutable {
    update(done = std::min(total, done + bytes), total);
  };
}

std::function<void()> ProgressBar::while_waiting() {
  return [this] {
    if (is_time_to_draw()) {
      fmt::print(stderr, "{}waiting for another process to finish with the store", kClearLine);
    }
  };
}

bool ProgressBar::is_time_to_draw() {
  if (received_signal != 0) {
    throw Interrupted(received_signal);
  }
  const auto now = std::chrono::steady_clock::now();
  if (now - last_drawn_ < std::chrono::milliseconds(100) || ::isatty(STDERR_FILENO) == 0) {
    return false;
  }
  last_drawn_ = now;
  is_drawn_ = true;
  return true;
}

void ProgressBar::update(std::uint64_t done, std::uint64_t total) {
  constexpr std::size_t kWidth = 24;
  if (!is_time_to_draw() || total == 0) {
    return;
  }
  const std::chrono::duration<double> elapsed = last_drawn_ - start_;
  const double share = static_cast<double>(done) / static_cast<double>(total);
  const auto speed = static_cast<std::uint64_t>(static_cast<double>(done) / elapsed.count());
  fmt::print(stderr, "{}{} [{:<{}}] {:3.0f}% of {}, {}/s", kClearLine, label_,
             std::string(static_cast<std::size_t>(share * kWidth), '#'), kWidth, 100 * share,
             readable_size(total), readable_size(speed));
}

}  // namespace ckptdb::cli
