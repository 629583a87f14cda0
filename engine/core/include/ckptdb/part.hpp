#pragma once

#include <string>

#include "ckptdb/tensor.hpp"

namespace ckptdb {

/// A box of a tensor, for one of the writers of a JointCommit.
struct TensorPart {
  /// Of the whole tensor. Pages are patched against the parent's tensor of this name.
  std::string name;
  Shape offset;  ///< Of the box in that tensor.
  Tensor data;   ///< Has the shape of the box. Its kind and attributes do not count.
};

}  // namespace ckptdb
