#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <span>

#include "io/map_slots.hpp"
#include "io/region.hpp"

namespace ckptdb::engine {

/// A region whose parts show different files, within the process's budget of mappings.
class Patchwork {
 public:
  /// All zeros. Null if the process has no mapping to spare.
  [[nodiscard]] static std::shared_ptr<Patchwork> try_reserve(std::uint64_t size);

  [[nodiscard]] std::span<std::byte> bytes() const { return region_.bytes(); }

  // Each replaces a part, and whatever was written there. It returns false, and changes nothing,
  // if the part does not lie on system pages or the process has too few mappings to spare.
  [[nodiscard]] bool try_show(std::uint64_t position, const File& file, std::uint64_t offset,
                              std::uint64_t size);
  [[nodiscard]] bool try_clear(std::uint64_t position, std::uint64_t size);

 private:
  bool try_cut_out(std::uint64_t start, std::uint64_t end);

  MapSlots slots_;
  Region region_;
  std::set<std::uint64_t> seams_;  ///< Where parts begin and end.
};

}  // namespace ckptdb::engine
