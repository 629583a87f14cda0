#pragma once

#include <string>
#include <vector>

#include "ckptdb/maintenance.hpp"
#include "io/file.hpp"

namespace ckptdb::engine {

/// As ckptdb::repair().
std::vector<std::string> repair(const Path& path, OpenOptions open, const RepairOptions& options);

}  // namespace ckptdb::engine
