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
/// malloc fails, so all claims together keep to half of that limit.
class MapSlots {
 public:
  MapSlots() = default;
  MapSlots(const MapSlots&) = delete;
  MapSlots& operator=(const MapSlots&) = delete;
  ~MapSlots();

  /// Sets the claim to `count` mappings. Returns false if the process cannot spare that many.
  [[nodiscard]] bool try_hold(std::uint64_t count);

 private:
  std::uint64_t count_ = 0;
};

class CompositeRegion {
 public:
  /// A region of zeros. Null if the process has no mapping to spare.
  [[nodiscard]] static std::shared_ptr<CompositeRegion> try_reserve(std::uint64_t size);

  [[nodiscard]] std::span<std::byte> bytes() const { return region_.bytes(); }

  // Both calls replace a part, and whatever was written there. They return false, and change
  // nothing, if the part is not aligned to system pages or the process has no mappings to spare.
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
