#pragma once

// One range of memory that maps parts of several files, as a tensor from several commits needs. The
// process never passes its limit on mappings; a caller that is refused copies instead.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <span>

#include "io/region.hpp"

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

/// A region whose parts show different files, within the process's budget of mappings.
class CompositeRegion {
 public:
  /// All zeros. Null if the process has no mapping to spare.
  [[nodiscard]] static std::shared_ptr<CompositeRegion> try_reserve(std::uint64_t size);

  [[nodiscard]] std::span<std::byte> bytes() const { return region_.bytes(); }

  // Each replaces a part, and whatever was written there. It returns false, and changes nothing,
  // if the part does not lie on system pages or the process has too few mappings to spare.
  [[nodiscard]] bool try_map(std::uint64_t position, const File& file, std::uint64_t offset,
                             std::uint64_t size);
  [[nodiscard]] bool try_clear(std::uint64_t position, std::uint64_t size);

 private:
  bool try_cut_out(std::uint64_t start, std::uint64_t end);

  MapSlots slots_;
  Region region_;
  std::set<std::uint64_t> boundaries_;  ///< Where parts begin and end.
};

}  // namespace ckptdb::engine
