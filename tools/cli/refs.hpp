#pragma once

// The refs that the commands take: those of the API, and step:N and best:NAME:min|max, which search
// the branch main.

#include <string>

#include "ckptdb/store.hpp"

namespace ckptdb::cli {

/// A tag or a branch that has the very name comes first. Throws NotFound if the search finds
/// nothing, and WrongUsage if it is malformed.
[[nodiscard]] Ref resolve(const Store& store, const std::string& ref);

[[nodiscard]] inline Snapshot snapshot_at(const Store& store, const std::string& ref) {
  return store.snapshot(resolve(store, ref));
}

}  // namespace ckptdb::cli
