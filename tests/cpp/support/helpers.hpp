#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckptdb/ckptdb.hpp"

namespace ckptdb::test {

namespace fs = std::filesystem;

inline constexpr std::uint64_t kPage = 256 * 1024;

inline constexpr bool kIsSanitized = CKPTDB_SANITIZED != 0;

/// Whether CKPTDB_LONG is set, which makes the random tests go on for much longer.
[[nodiscard]] bool is_long_run();

/// A new folder, removed with all that it holds.
class Scratch {
 public:
  /// For tests that go through thousands of stores, and do not depend on real syncs.
  static constexpr const char* kInMemory = "/dev/shm";

  explicit Scratch(const fs::path& parent = fs::temp_directory_path());
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] fs::path operator/(const fs::path& name) const { return path_ / name; }
  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

[[nodiscard]] Store open_to_append(const fs::path& path, unsigned threads = 0);

[[nodiscard]] Bytes random_bytes(std::uint64_t size, std::uint64_t seed);

/// A UInt8 vector over `bytes`.
[[nodiscard]] Tensor tensor_over(const Bytes& bytes);

/// A state that is nothing but named strings of bytes.
using Blobs = std::map<std::string, Bytes>;
[[nodiscard]] Value state_of(const Blobs& blobs);
[[nodiscard]] Bytes read_all(const Snapshot& snapshot, std::string_view name);
/// Whether the snapshot has just these tensors. Comparing here keeps megabytes out of a report.
[[nodiscard]] bool holds(const Snapshot& snapshot, const Blobs& blobs);
[[nodiscard]] bool same_bytes(std::span<const std::byte> a, std::span<const std::byte> b);

/// The error that `work` throws, if any.
[[nodiscard]] std::optional<Error> error_of(const std::function<void()>& work);

/// Whether `work` throws this code with `text` in the message. If not, it prints what happened.
[[nodiscard]] bool fails(ErrorCode code, std::string_view text, const std::function<void()>& work);

[[nodiscard]] Bytes read_file(const fs::path& path);
void overwrite_file(const fs::path& path, std::span<const std::byte> bytes);
void flip_bit(const fs::path& path, std::uint64_t offset, unsigned bit = 0);

/// Every regular file below `folder`, sorted.
[[nodiscard]] std::vector<fs::path> files_in(const fs::path& folder);
[[nodiscard]] std::uint64_t bytes_in(const fs::path& folder);
[[nodiscard]] std::vector<SnapshotId> ids_of(const std::vector<SnapshotInfo>& infos);

}  // namespace ckptdb::test
