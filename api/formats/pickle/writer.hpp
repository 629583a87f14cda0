#pragma once

#include "common/output_plan.hpp"

namespace ckptdb::formats::pickle {

/// Adds a pickle of protocol 4, with each tensor as a NumPy array of the dtype that it claims.
/// `tree` has no links. Throws Unsupported, naming it, for what is not plain data.
void write_pickle(const Value& tree, OutputFile& out);

}  // namespace ckptdb::formats::pickle
