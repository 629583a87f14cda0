#pragma once

// This process's share of the machine, from which default threads and budgets follow. A container
// sees the host's cores and memory, but its control groups allow it less, and the ranks of a job on
// one machine divide that between them.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "ckptdb/options.hpp"

namespace ckptdb::engine {

/// The limits of the control groups, of version 1 or 2, that this process is in.
class ControlGroups {
 public:
  /// `root` is where /proc and /sys are. What cannot be read sets no limit.
  explicit ControlGroups(const std::filesystem::path& root = "/");

  /// Both limits are UINT64_MAX if no group sets them.
  [[nodiscard]] std::uint64_t cores() const { return cores_; }
  [[nodiscard]] std::uint64_t memory() const { return memory_; }
  /// The bytes that can still be allocated now, counting the page cache as free.
  [[nodiscard]] std::uint64_t free_memory() const;

 private:
  struct MemoryLimit {
    std::filesystem::path folder;
    std::uint64_t bytes;
  };

  void read_limits(const std::filesystem::path& folder);

  std::uint64_t cores_ = UINT64_MAX;
  std::uint64_t memory_ = UINT64_MAX;
  std::vector<MemoryLimit> memory_limits_;
};

/// Reads the number of ranks on this machine from the launcher's variables. Called only when a
/// store opens, since a background thread must not read the environment while the program sets it.
void count_local_ranks();

/// Names a process, so that another process on its machine can tell when it has ended.
struct ProcessId {
  std::string machine;  ///< Differs for each boot and PID namespace. Empty if it is not known.
  std::uint64_t number = 0;

  [[nodiscard]] static ProcessId own();
  /// False if there is no telling, as for a process on another machine.
  [[nodiscard]] bool has_ended() const;
};

/// At least 1.
[[nodiscard]] unsigned local_ranks();
[[nodiscard]] unsigned usable_cores();

[[nodiscard]] std::uint64_t usable_memory();
/// The part of usable_memory() that can still be allocated now.
[[nodiscard]] std::uint64_t free_memory();

/// OpenOptions::private_memory_limit, or its default.
[[nodiscard]] inline std::uint64_t private_memory_limit_of(const OpenOptions& options) {
  return options.private_memory_limit.value_or(usable_memory() / 2);
}

}  // namespace ckptdb::engine
