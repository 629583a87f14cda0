#include "report/layer_changes.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "tree.hpp"

namespace ckptdb::cli {
namespace {

struct NamedGroup {
  std::string name;
  std::vector<std::string> tensors{};
};

/// "model/h.0.mlp" for its weight and its bias.
std::string layer_of(const std::string& tensor) {
  const std::size_t cut = tensor.find_last_of("./");
  const std::string last = tensor.substr(cut + 1);
  const bool is_part = last == "weight" || last == "bias" || last == "kernel" || last == "scale";
  return cut != std::string::npos && cut > 0 && is_part ? tensor.substr(0, cut) : tensor;
}

/// Past what a page can show, neighbours share a row.
std::vector<NamedGroup> group_into_layers(const std::vector<std::string>& tensors) {
  constexpr std::size_t kMostRows = 400;
  std::vector<NamedGroup> layers;
  std::map<std::string, std::size_t> rows;
  for (const std::string& tensor : tensors) {
    const auto [row, is_new] = rows.try_emplace(layer_of(tensor), layers.size());
    if (is_new) {
      layers.push_back({row->first});
    }
    layers[row->second].tensors.push_back(tensor);
  }
  const std::size_t each = (layers.size() + kMostRows - 1) / kMostRows;
  std::vector<NamedGroup> merged;
  for (std::size_t first = 0; first < layers.size(); first += each) {
    const auto run = std::span(layers).subspan(first, std::min(each, layers.size() - first));
    NamedGroup& row = merged.emplace_back(
        NamedGroup{run.front().name + (run.size() > 1 ? " to " + run.back().name : "")});
    for (const NamedGroup& layer : run) {
      row.tensors.insert(row.tensors.end(), layer.tensors.begin(), layer.tensors.end());
    }
  }
  return merged;
}

std::vector<std::string> tensors_to_map(const Snapshot& snapshot, std::vector<std::string> globs) {
  const auto is_in_model = [](const std::string& name) { return name.starts_with("model/"); };
  if (globs.empty() && std::ranges::any_of(snapshot.names(), is_in_model)) {
    globs = {"model"};
  }
  return selected_names(snapshot, {.include = globs});
}

/// What is unchanged in a layer that has moved still counts towards its size, and so is read.
void add_column(const Snapshot& before, const Snapshot& after,
                const std::vector<NamedGroup>& groups, const Snapshot& newest,
                const AddProgress& add_progress, LayerChanges& layer_changes) {
  const SnapshotDiff diff = after.diff(before);
  const std::vector<std::string> names = after.names();
  const auto is_common = [&](const std::string& name) {
    return std::ranges::binary_search(names, name) &&
           !std::ranges::binary_search(diff.added, name) &&
           are_comparable(before.tensor(name), after.tensor(name));
  };
  for (std::size_t row = 0; row < groups.size(); ++row) {
    const bool has_moved = std::ranges::any_of(groups[row].tensors, [&](const std::string& name) {
      return std::ranges::binary_search(diff.changed, name);
    });
    std::optional<Change>& change = layer_changes.layers[row].changes.emplace_back();
    for (const std::string& name : groups[row].tensors) {
      if (is_common(name)) {
        (change ? *change : change.emplace()) +=
            has_moved ? measure_change(before, after, name, add_progress) : Change();
      }
      add_progress(has_moved && is_common(name) ? 0 : size_of(newest.tensor(name)));
    }
  }
}

std::optional<Snapshot> unless_removed(const Store& store, const SnapshotInfo& info) {
  try {
    return store.snapshot(info);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::NotFound) {
      throw;
    }
    return std::nullopt;
  }
}

}  // namespace

LayerChanges measure_layer_changes(const Store& store, const std::vector<SnapshotInfo>& line,
                                   const std::vector<std::string>& globs, std::size_t most_columns,
                                   ProgressBar& bar) {
  // Equally far apart and ending at the newest, or wider columns would look like events.
  const std::size_t gaps = std::max<std::size_t>(line.size(), 2) - 1;
  const std::size_t stride = (gaps + most_columns - 1) / most_columns;
  std::vector<Snapshot> snapshots;
  LayerChanges layer_changes;
  for (std::size_t at = gaps % stride; at < line.size(); at += stride) {
    const SnapshotInfo& info = line[at];
    if (auto snapshot = unless_removed(store, info)) {
      snapshots.push_back(std::move(*snapshot));
      layer_changes.snapshots.push_back(info);
    }
  }
  if (snapshots.size() < 2) {
    return layer_changes;
  }
  const Snapshot newest = snapshots.back();
  const auto tensors = tensors_to_map(newest, globs);
  const auto groups = group_into_layers(tensors);
  for (const NamedGroup& group : groups) {
    layer_changes.layers.push_back({group.name});
  }
  std::uint64_t bytes = 0;
  for (const std::string& name : tensors) {
    bytes += size_of(newest.tensor(name));
  }
  const AddProgress add_progress = bar.counter(bytes * (snapshots.size() - 1));
  // Each is let go once it is done with, and the records that it has read with it.
  for (; snapshots.size() > 1; snapshots.erase(snapshots.begin())) {
    add_column(snapshots[0], snapshots[1], groups, newest, add_progress, layer_changes);
  }
  return layer_changes;
}

}  // namespace ckptdb::cli
