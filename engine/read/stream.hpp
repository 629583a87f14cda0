#pragma once

#include <functional>

#include "read/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// Gives `sink` the checked, row-major bytes of a tensor of any size, piece by piece and in order.
void stream_tensor(const PinnedSnapshot& snapshot, const TensorRecord& holder,
                   const std::function<void(ByteView)>& sink);

}  // namespace ckptdb::engine
