#pragma once

// Renders the page of `ckptdb report`: one HTML file that runs no script and loads nothing.

#include <map>
#include <string>
#include <vector>

#include "ckptdb/maintenance.hpp"
#include "report/layer_changes.hpp"

namespace ckptdb::cli {

struct Report {
  std::string store;
  std::vector<SnapshotInfo> snapshots;
  std::map<std::string, SnapshotId> heads;
  std::map<SnapshotId, SnapshotUsage> usage{};
  std::uint64_t bytes_on_disk = 0;
  std::string mapped_branch{};
  LayerChanges layer_changes{};
};

[[nodiscard]] std::string render_page(const Report& report);

}  // namespace ckptdb::cli
