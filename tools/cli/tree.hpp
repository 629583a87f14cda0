#pragma once

// Shows a snapshot's state tree as text or as JSON, without reading any tensor's data.

#include <string>
#include <vector>

#include "ckptdb/snapshot.hpp"
#include "json.hpp"

namespace ckptdb::cli {

/// A line for each node, indented by its depth. Long values and long lists of them are cut short.
void print_tree(const Value& tree);
/// Dicts are objects by their keys' parts of a name. What JSON lacks is an object with one key:
/// "$tensor", "$link", "$bytes" or "$int", or "$tag" beside "value".
[[nodiscard]] Json json_of_tree(const Value& tree);
/// The names of the tensors that Snapshot::tree() selects, once each and in the tree's order.
[[nodiscard]] std::vector<std::string> selected_names(const Snapshot& snapshot,
                                                      const Selection& selection);

}  // namespace ckptdb::cli
