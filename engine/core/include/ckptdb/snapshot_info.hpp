/// @file
/// How snapshots are named and described. Nothing here holds a file open or pins a snapshot.
#pragma once

#include <array>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ckptdb/properties.hpp"

namespace ckptdb {

inline constexpr std::string_view kMainBranch = "main";

/// Snapshots are numbered 1, 2, ... in commit order, and a number is never used again.
using SnapshotId = std::uint64_t;

using Uuid = std::array<std::uint8_t, 16>;

/// A plain record of one snapshot.
struct SnapshotInfo {
  SnapshotId id = 0;
  Uuid uuid{};
  std::optional<SnapshotId> parent{};  ///< The parent may have been removed since.
  std::string branch{};                ///< The branch that the snapshot was saved on.
  std::optional<std::int64_t> step{};
  std::chrono::sys_time<std::chrono::nanoseconds> time{};
  Properties properties{};
  std::vector<std::string> tags{};  ///< Sorted.
  std::uint64_t bytes_written = 0;  ///< The size of the files that its commit added.

  bool operator==(const SnapshotInfo&) const = default;
};

/// Names a snapshot by id, tag or branch. The default is the head of main. No tag or branch looks
/// like a number, so the text "3" means snapshot 3.
class Ref {
 public:
  Ref() : text_(kMainBranch) {}
  template <std::integral T>
  Ref(T id) : text_(std::to_string(id)) {}
  Ref(std::string name) : text_(std::move(name)) {}
  Ref(const char* name) : text_(name) {}
  Ref(const SnapshotInfo& info) : Ref(info.id) {}

  [[nodiscard]] const std::string& text() const noexcept { return text_; }

 private:
  std::string text_;
};

}  // namespace ckptdb
