#pragma once

#include "codec/vector_loops.hpp"
#include "support/catch.hpp"

namespace ckptdb::test {

/// Runs `work` as on each processor that this one can stand for, down to one without vectors.
template <typename Work>
void with_each_instruction_set(const Work& work) {
  struct Restore {
    ~Restore() { engine::chosen_vector_loops() = engine::usable_vector_loops().back(); }
  } const restore;
  int number = 0;
  for (const engine::VectorLoops* loops : engine::usable_vector_loops()) {
    INFO("instruction set " << number++);
    engine::chosen_vector_loops() = loops;
    work();
  }
}

}  // namespace ckptdb::test
