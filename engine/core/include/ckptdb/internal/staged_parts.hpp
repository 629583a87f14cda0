#pragma once

// A rank's part of a commit, saved as Store::save_async() saves a state. One thread captures what
// has changed, while another gets the ticket and writes.

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ckptdb/options.hpp"

namespace ckptdb {

/// For each part, the name that it is written under, or none if another writer has that part.
using PartNames = std::vector<std::optional<std::string>>;

/// From BindingAccess::stage_parts(). Each call may be made once, and throws as Store::write_part()
/// does. Destroying it frees what was staged.
class StagedParts {
 public:
  virtual ~StagedParts() = default;

  /// The digest_of() the parts at these positions. Call it before capture(), if at all.
  [[nodiscard]] virtual std::vector<Bytes> digests(std::span<const std::size_t> positions) = 0;

  /// Copies the pages of the named parts that differ from the parent's. What does not fit in the
  /// staging budget is left for write(), and this waits for that. If it throws, so does write().
  virtual void capture(const PartNames& names, const AsyncOptions& async) = 0;

  // For the other thread.

  /// Returns once capture() has copied what fits.
  virtual void wait_to_start() = 0;
  /// Returns the receipt. A part that was not captured is read from the caller's memory.
  [[nodiscard]] virtual Bytes write(std::span<const std::byte> ticket, const PartNames& names) = 0;
  /// Call it however the save has ended, so that capture() does not wait for ever.
  virtual void finish() = 0;
};

}  // namespace ckptdb
