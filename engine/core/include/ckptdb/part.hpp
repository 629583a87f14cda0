/// @file
/// What each writer contributes to a commit in parts. The parts of a tensor must tile it exactly.
#pragma once

#include <string>

#include "ckptdb/tensor.hpp"

namespace ckptdb {

/// A box of a tensor, for one of the writers of a JointCommit.
struct TensorPart {
  /// The whole tensor's name. Pages are patched against the parent's tensor of this name.
  std::string name;
  Shape offset;  ///< Where the box starts in that tensor.
  Tensor data;   ///< Has the shape of the box. Its kind and attributes do not count.
};

}  // namespace ckptdb
