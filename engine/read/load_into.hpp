#pragma once

#include "ckptdb/options.hpp"
#include "ckptdb/value.hpp"
#include "read/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// Fills the tensors of `state`, after checking every name, dtype, shape and tie.
LoadStatus load_into(const PinnedSnapshot& snapshot, const Value& state,
                     const LoadIntoOptions& options);

}  // namespace ckptdb::engine
