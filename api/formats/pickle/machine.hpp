#pragma once

#include "pickle/reader.hpp"

namespace ckptdb::formats::pickle {

/// Follows one pickle's opcodes, and returns what it leaves, which lies among `objects`.
[[nodiscard]] const Object& run_opcodes(Cursor& in, const IsAllowed& is_allowed,
                                        std::deque<Object>& objects);

}  // namespace ckptdb::formats::pickle
