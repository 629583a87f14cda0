#pragma once

// ZeRO keeps the master weights and the moments of many parameters in one flat tensor, of which
// each rank saves a partition. This cuts each parameter's tensors out of the partitions of all
// ranks.

#include <map>
#include <string>
#include <vector>

#include "common/blob.hpp"

namespace ckptdb::formats::deepspeed {

struct TrainedParameter {
  Tensor master;
  Dict slots;  ///< Its state in the optimizer.
  std::size_t group;
};

struct ZeroState {
  std::map<std::string, TrainedParameter> parameters{};
  /// The options of each of the optimizer's groups. Empty if its state could not be divided.
  std::vector<Dict> groups{};
};

/// Throws Corruption unless each rank's dict has the same count of steps under `key`.
void check_same_step(const std::vector<Value>& ranks, std::string_view key);

/// `param_shapes` is from the model's file, and `ranks` has each rank's optimizer_state_dict.
/// Throws Corruption if they do not fit together.
[[nodiscard]] ZeroState read_partitions(const Value& param_shapes, const std::vector<Value>& ranks);

/// A frozen parameter at stage 3, from each rank's equal share of it.
[[nodiscard]] Tensor join_fragments(const Value& shape, const std::vector<Value>& fragments);

}  // namespace ckptdb::formats::deepspeed
