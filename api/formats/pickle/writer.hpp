#pragma once

// Writes a state tree as a pickle of protocol 4, which Python loads with NumPy alone.

#include "common/output_plan.hpp"

namespace ckptdb::formats::pickle {

/// Each tensor becomes a NumPy array of the dtype that it claims.
/// `tree` has no links. Throws Unsupported, naming it, for what is not plain data.
void write_pickle(const Value& tree, OutputFile& out);

}  // namespace ckptdb::formats::pickle
