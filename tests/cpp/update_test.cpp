// Bringing memory from one snapshot to another, and listing the values that differ.

#include <array>
#include <cstring>

#include "io/region.hpp"
#include "support/catch.hpp"
#include "support/following.hpp"

namespace ckptdb::test {
namespace {

TEST_CASE("an update reads only the missed steps, wherever chains end among them") {
  Following run;
  const int missed = GENERATE(1, 3, 20);
  for (int done = 0; done < 80; done += missed) {
    run.train(missed);
    REQUIRE(run.update() < static_cast<std::uint64_t>(missed) * run.step_bytes());
    REQUIRE(run.holds_the_head());
  }
  CHECK(pages_in(run.scratch.path(), run.since.info().id)[0].layers.size() < 60);
}

TEST_CASE("an update reads only the change, on either side of a compaction") {
  Following run;
  run.train(5);
  run.update();
  const int before = GENERATE(0, 1, 4);
  const int after = GENERATE(0, 1, 2);
  const bool archive = GENERATE(false, true);
  run.train(before);
  run.trainer.compact({.archive = archive});
  run.train(after);
  CHECK(run.update() <= static_cast<std::uint64_t>(before + after) * run.step_bytes() + 1000);
  CHECK(run.holds_the_head());
}

TEST_CASE("a raw page that is what the worker holds is not read, even if that has been pruned") {
  Following run;
  run.train(5);
  run.update();
  run.trainer.compact();
  run.train();
  run.trainer.prune({.keep_last = 1});
  CHECK(run.update() < run.step_bytes());
  CHECK(run.holds_the_head());
}

TEST_CASE("a rollback takes patches back") {
  Following run;
  const SnapshotInfo good = run.train(3);
  const Blobs then = run.blobs;
  run.train(2);
  run.update();
  if (GENERATE(false, true)) {
    run.trainer.compact();
  }
  run.trainer.branch("main", good, /*force=*/true);
  run.blobs = then;
  run.train(GENERATE(0, 1));
  CHECK(run.update() < 3 * run.step_bytes());
  CHECK(run.holds_the_head());
}

TEST_CASE("an update is right after any mixture of changes to the history") {
  for (std::uint64_t seed = 0; seed < (is_long_run() ? 100U : 3U); ++seed) {
    std::mt19937_64 random(seed);
    Following run(2);
    for (int step = 0; step < 120; ++step) {
      const auto infos = run.trainer.snapshots();
      switch (random() % 16) {
        case 0:
          run.trainer.compact({.archive = random() % 4 == 0});
          break;
        case 1:
          run.trainer.prune({.keep_last = 1 + random() % 4});
          break;
        case 2:
          run.trainer.branch("main", infos[random() % infos.size()], /*force=*/true);
          run.blobs["w"] = read_all(run.trainer.snapshot(), "w");
          break;
        case 3:
          drift(run.blobs["w"], random());
          break;
        case 4:
          std::fill_n(run.blobs["w"].begin(), kPage, std::byte{0});
          break;
        case 5:
          run.trainer.tag("best", infos[random() % infos.size()]);
          break;
        default:
          run.train();
      }
      if (random() % 3 == 0) {
        run.update();
        REQUIRE(run.holds_the_head());
      }
    }
  }
}

TEST_CASE("an update writes nothing if the caller gives up once it is checked") {
  Following run;
  const Bytes before = run.held;
  run.train();
  const auto give_up = [] { throw Error(ErrorCode::Conflict, "another rank has failed"); };
  CHECK(fails(ErrorCode::Conflict, "another rank", [&] { run.update({give_up}); }));
  CHECK(same_bytes(run.held, before));
}

TEST_CASE("a save that moves a damaged patch does not give it a sound checksum") {
  Following run(1);
  run.blobs["moment"] = random_bytes(4 * kPage, 2);
  run.damage_top_layer(run.train().id, 0);
  // The patch's segment becomes sparse, and is vacated, while its page stays the same.
  for (std::uint64_t seed = 3; seed < 6; ++seed) {
    run.blobs["moment"] = random_bytes(4 * kPage, seed);
    run.trainer.save(state_of(run.blobs));
    run.trainer.prune({.keep_last = 1});
  }
  run.update();
  CHECK(same_bytes(run.held, run.blobs["w"]));
}

TEST_CASE("a slice in any layout is updated by the differences alone") {
  Following run;
  constexpr std::uint64_t kHeight = 1024;
  constexpr std::uint64_t kWidth = 4 * kPage / kHeight / 2;
  const auto save = [&] {
    const Tensor matrix = Tensor::view(DType::Int16, {kHeight, kWidth}, std::span(run.blobs["w"]));
    return run.worker.snapshot(run.trainer.save(Dict{{"m", matrix}}));
  };
  const auto transposed = [](Bytes& memory) {
    const Memory columns{memory.data(), {2, 400}, /*writable=*/true, /*big_endian=*/true};
    return std::array{
        ReadRequest{"m", {DType::Int16, {200, 50}, columns}, {{100, 700, 3}, {7, 57}}}};
  };
  Bytes updated(200 * 50 * 2);
  Bytes fresh(updated.size());
  drift(run.blobs["w"], 1);
  const Snapshot first = save();
  first.read(transposed(updated));
  creep(run.blobs["w"], 8000, 1);
  const Snapshot second = save();
  const std::uint64_t before = run.worker.stats().bytes_read;
  second.update(transposed(updated), first);
  CHECK(run.worker.stats().bytes_read - before < kPage / 8);
  second.read(transposed(fresh));
  CHECK(same_bytes(updated, fresh));
}

TEST_CASE("memory that two requests share gets each difference once") {
  Following run;
  run.train();
  const Tensor all = Tensor::view(DType::UInt8, {run.held.size()}, std::span(run.held));
  const Tensor half = Tensor::view(DType::UInt8, {kPage}, std::span(run.held).first(kPage));
  run.worker.snapshot().update(
      std::array{ReadRequest{"w", all}, ReadRequest{"w", half, {{0, kPage}}}}, run.since);
  CHECK(run.holds_the_head());
}

TEST_CASE("changes lists each item that differs, whatever its size") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  const DType dtype = GENERATE(DType::UInt8, DType::BFloat16, DType::Float64, DType::Complex128);
  const std::uint64_t item = item_size(dtype);
  const Bytes before = random_bytes(40 * kPage + 16, 1);
  Bytes after = before;
  std::mt19937_64 random(2);
  scatter(after, 300, 5, random);
  const auto save = [&](const Bytes& bytes) {
    const Tensor tensor = Tensor::view(dtype, {bytes.size() / item}, std::span(bytes));
    return store.snapshot(store.save(Dict{{"model", Dict{{"w", tensor}}}}));
  };
  const Snapshot first = save(before);
  std::vector<std::uint64_t> indices;
  Bytes values;
  for (std::uint64_t at = 0; at < after.size(); at += item) {
    if (std::memcmp(&before[at], &after[at], item) != 0) {
      indices.push_back(at / item);
      values.insert(values.end(), &after[at], &after[at] + item);
    }
  }
  const std::vector<TensorChange> changes = save(after).changes(first);
  REQUIRE(changes.size() == 1);
  CHECK(changes[0].name == "w");
  CHECK((changes[0].indices == indices));
  CHECK(same_bytes(changes[0].values, values));
  CHECK(first.changes(first).empty());
  CHECK(fails(ErrorCode::NotFound, "'modle'", [&] { (void)first.changes(first, {"modle"}); }));
}

TEST_CASE("changes gives the positions in the whole tensor of items that lie in shards") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  std::array halves{random_bytes(6, 1), random_bytes(6, 2)};
  const auto save = [&] {
    JointCommit commit = store.begin_commit({});
    const auto part = [&](std::uint64_t half) {
      return TensorPart{
          "w", {0, 2 * half}, Tensor::view(DType::UInt8, {3, 2}, std::span(halves[half]))};
    };
    const Bytes receipt = store.write_part(commit.ticket(), std::array{part(0), part(1)});
    const Dict outline{{"w", TensorInfo{.name = "w", .shape = {3, 4}}}};
    return store.snapshot(commit.publish(outline, {&receipt, 1}));
  };
  const Snapshot first = save();
  halves[0][5] = ~halves[0][5];
  halves[1][0] = ~halves[1][0];
  const TensorChange change = save().changes(first, {""}).at(0);
  CHECK((change.indices == std::vector<std::uint64_t>{2, 9}));
  CHECK((change.values == Bytes{halves[1][0], halves[0][5]}));
}

TEST_CASE("a mapping is checked where it lies, and a page that fails that is read") {
  const Following run;
  const Mapping mapping = run.since.map("w");
  const auto bytes_to_check = [&] {
    const std::uint64_t before = run.worker.stats().bytes_read;
    run.since.check(std::array{CheckRequest{.name = "w", .mapped = mapping.bytes()}});
    return run.worker.stats().bytes_read - before;
  };
  const bool can_page_in = engine::try_page_in(mapping.bytes());
  CHECK((bytes_to_check() < kPage) == can_page_in);
  mapping.bytes()[0] = ~mapping.bytes()[0];
  CHECK(bytes_to_check() >= kPage);
  run.damage_top_layer(run.first.id, 2);
  CHECK(fails(ErrorCode::Corruption, "'w'", bytes_to_check));
}

}  // namespace
}  // namespace ckptdb::test
