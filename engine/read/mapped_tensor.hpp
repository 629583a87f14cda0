#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ckptdb/options.hpp"
#include "io/region.hpp"
#include "read/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// A claim on some of the mappings that the kernel allows a process. Past vm.max_map_count even
/// malloc fails, so all tensors together keep to half of it.
class MapSlots {
 public:
  MapSlots() = default;
  MapSlots(const MapSlots&) = delete;
  MapSlots& operator=(const MapSlots&) = delete;
  ~MapSlots();

  [[nodiscard]] bool try_add(std::uint64_t count);

 private:
  std::uint64_t count_ = 0;
};

/// A tensor's row-major bytes as private, writable memory, which keeps its snapshot pinned.
class MappedTensor {
 public:
  /// Maps long runs of raw pages, and fills in the rest by checked reads.
  [[nodiscard]] static std::vector<std::shared_ptr<MappedTensor>> map(
      const std::shared_ptr<const PinnedSnapshot>& snapshot, std::span<const std::string> names,
      const MapOptions& options);

  MappedTensor(std::shared_ptr<const PinnedSnapshot> snapshot, const TensorInfo& info)
      : snapshot_(std::move(snapshot)), info_(info) {}

  [[nodiscard]] const TensorInfo& info() const { return info_; }
  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  class Mapper;

  struct Free {
    void operator()(std::byte* memory) const noexcept;
  };

  std::shared_ptr<const PinnedSnapshot> snapshot_;
  const TensorInfo& info_;
  MapSlots slots_;
  Region region_;
  std::unique_ptr<std::byte, Free> copy_;  ///< In place of the region, if nothing is mapped.
  std::span<std::byte> bytes_;
};

}  // namespace ckptdb::engine
