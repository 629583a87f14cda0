#pragma once

#include <cstdint>

namespace ckptdb::engine {

/// A claim on some of the mappings that the kernel allows a process. Past vm.max_map_count even
/// malloc fails, so all claims together keep to half of it.
class MapSlots {
 public:
  MapSlots() = default;
  MapSlots(const MapSlots&) = delete;
  MapSlots& operator=(const MapSlots&) = delete;
  ~MapSlots();

  /// Makes the claim `count` in all, if it can.
  [[nodiscard]] bool try_hold(std::uint64_t count);

 private:
  std::uint64_t count_ = 0;
};

}  // namespace ckptdb::engine
