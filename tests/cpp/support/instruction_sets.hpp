#pragma once

#include <cstdint>

#include "support/catch.hpp"

#ifdef CKPTDB_HIGHWAY
#include <hwy/targets.h>
#endif

namespace ckptdb::test {

/// Runs `work` as on each processor that this one can stand for, down to one without vectors.
template <typename Work>
void with_each_instruction_set(const Work& work) {
#ifdef CKPTDB_HIGHWAY
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } const restore;
  for (std::int64_t left = hwy::SupportedTargets(); left != 0; left &= left - 1) {
    INFO(hwy::TargetName(left & -left));
    hwy::SetSupportedTargetsForTest(left & -left);
    work();
  }
#else
  work();
#endif
}

}  // namespace ckptdb::test
