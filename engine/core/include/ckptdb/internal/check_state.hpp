#pragma once

// Lets an import find out that a state is past a limit before it creates a store. This folder is
// not installed.

#include "ckptdb/value.hpp"

namespace ckptdb {

/// Throws what a save would for the state's depth, names, keys, links and number of tensors.
void check_state(const Value& state);

}  // namespace ckptdb
