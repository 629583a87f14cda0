// Updates of a tensor of several page tables, which threads share out.

#include "support/catch.hpp"
#include "support/following.hpp"

namespace ckptdb::test {
namespace {

TEST_CASE("threads go back through the same snapshots, and find the same changes") {
  Following run(40);
  const Snapshot first = run.since;
  Bytes patched = run.held;
  run.train(2);
  run.trainer.compact();
  CHECK(run.update() < 2 * run.step_bytes());
  CHECK(run.holds_the_head());

  const TensorChange change = run.since.changes(first, {""}).at(0);
  const std::vector<std::uint64_t> indices = change.indices.value_or(std::vector<std::uint64_t>());
  for (std::size_t at = 0; at < indices.size(); ++at) {
    patched[indices[at]] = change.values[at];
  }
  CHECK(same_bytes(patched, run.held));
}

TEST_CASE("damage in any page leaves all of the memory as it was") {
  const std::uint64_t limit = GENERATE(std::uint64_t{0}, 100 * kPage);
  Following run(40, {.private_memory_limit = limit});
  if (GENERATE(false, true)) {
    drift(run.blobs["w"], 1);
  }
  const Bytes before = run.held;
  run.damage_top_layer(run.train().id, 31);
  bool was_called = false;
  CHECK(fails(ErrorCode::Corruption, "'w'",
              [&] { run.update({.once_checked = [&] { was_called = true; }}); }));
  CHECK(!was_called);
  CHECK(same_bytes(run.held, before));
  run.train();
  run.update();
  CHECK(run.holds_the_head());
}

}  // namespace
}  // namespace ckptdb::test
