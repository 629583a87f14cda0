#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "format/box.hpp"

namespace ckptdb::engine {

/// A page as it was when an asynchronous save was called.
struct StagedPage {
  std::shared_ptr<const std::byte> copy{};
  Page stored{};  ///< If there is no copy: an equal page, of a snapshot that is pinned.
};

using StagedTable = std::vector<StagedPage>;

/// Called once for each table that is to be written. If it points to nothing, the source may be
/// read for as long as it is held.
using TakeStaged = std::function<std::shared_ptr<const StagedTable>(const Box&, std::uint64_t)>;

}  // namespace ckptdb::engine
