#pragma once

#include <span>
#include <string>

#include "core/tree.hpp"

namespace ckptdb::engine {

/// A container of the original tree, and the name of what stands for it in the part.
struct Replaced {
  const Value* original;
  std::string name;
};

/// Makes a tree of its own from `part`, whose links still lead into the original tree. Each
/// container then stands where it is first reached, and is a link after.
[[nodiscard]] Value relink(const Value& part, const LinkTargets& targets,
                           std::span<const Replaced> replaced = {});

}  // namespace ckptdb::engine
