#pragma once

#include <string>
#include <vector>

#include "ckptdb/options.hpp"
#include "io/file.hpp"

namespace ckptdb::engine {

/// Mends the catalog, and writes a new index without opening the old.
/// It removes no file but that index. Returns what it found wrong and could not bring back.
std::vector<std::string> repair(const Path& path, OpenOptions options);

}  // namespace ckptdb::engine
