// What prune keeps, and the space that comes back.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "format/layout.hpp"
#include "support/catch.hpp"
#include "support/scenario.hpp"

namespace ckptdb::test {
namespace {

using Ids = std::vector<SnapshotId>;

TEST_CASE("the last are the last to be committed, whatever their steps and times") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  for (const std::int64_t step : {10'001, 9800, 9900, 10'000}) {
    save_step(store, step);
  }
  for (const fs::path& file : files_in(scratch.path())) {
    fs::last_write_time(file, fs::last_write_time(scratch / "catalog"));
  }
  CHECK(Store::open(scratch.path()).prune({.keep_last = 2, .dry_run = true}) == Ids{1, 2});
  CHECK(store.snapshots().size() == 4);
  CHECK(store.prune({.keep_last = 2}) == Ids{1, 2});
  CHECK(ids_of(store.snapshots()) == Ids{3, 4});
  CHECK(fails(ErrorCode::NotFound, "'1'", [&] { (void)store.snapshot(1); }));
  CHECK(garbage_in(scratch.path()).empty());
  CHECK(fails(ErrorCode::InvalidArgument, "rule", [&] { store.prune({}); }));
}

TEST_CASE("the best and the latest are kept apart, and NaN is never best") {
  const Scratch scratch;
  std::int64_t step = 0;
  for (const double loss : {std::nan(""), 0.4, 0.5, 0.4, 0.9, std::nan("")}) {
    save_step(open_to_append(scratch.path()), ++step, {.properties = {{"loss", loss}}});
  }
  const Store store = open_to_append(scratch.path());
  const auto goes = [&](const KeepBest& rule) {
    return store.prune({.keep_best = rule, .dry_run = true});
  };
  CHECK(goes({"loss", Goal::Min, 1}) == Ids{1, 3, 4, 5});
  CHECK(goes({"loss", Goal::Max, 2}) == Ids{1, 2, 4});
  CHECK(goes({"loss", Goal::Max, 100}) == Ids{1});
  CHECK(fails(ErrorCode::NotFound, "'los'", [&] { goes({"los"}); }));
  CHECK(store.find({.best = "loss"}).id == 2);
  CHECK(store.find({.best = "loss", .goal = Goal::Max}).id == 5);
  CHECK(store.find({.step = 3}).id == 3);
  CHECK(store.find({}).id == 6);
  CHECK(
      fails(ErrorCode::NotFound, "'loss'", [&] { (void)store.find({.step = 1, .best = "loss"}); }));
  store.annotate(1, {{"loss", std::int64_t{0}}});
  CHECK(store.prune({.keep_last = 2, .keep_best = KeepBest{"loss"}}) == Ids{2, 3, 4});
}

TEST_CASE("keep_every keeps the same steps however often it runs") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  for (std::int64_t step = 100; step <= 1000; step += 100) {
    save_step(store, step);
    store.prune({.keep_every = 300});
  }
  CHECK(ids_of(store.snapshots()) == Ids{3, 6, 9, 10});
}

TEST_CASE("branches are counted apart, and heads and tags always stay") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  for (std::int64_t step = 1; step <= 8; ++step) {
    save_step(store, step, {.branch = step % 2 == 0 ? "side" : "main"});
  }
  store.tag("kept", 1);
  store.branch("parked", 4);
  CHECK(store.prune({.keep_last = 2, .branch = "side"}) == Ids{2});
  CHECK(store.prune({.keep_last = 0}) == Ids{3, 5, 6});
  CHECK(fails(ErrorCode::Conflict, "tag 'kept'", [&] { store.delete_snapshot(1); }));
  CHECK(fails(ErrorCode::Conflict, "branch 'side'", [&] { store.delete_snapshot(8); }));
  CHECK(fails(ErrorCode::NotFound, "no branch", [&] { store.delete_branch("kept"); }));
  store.delete_branch("side");
  store.delete_snapshot(8);
  CHECK(ids_of(store.snapshots()) == Ids{1, 4, 7});
  fs::remove(scratch / "index.mdb");
  CHECK(save_step(store, 9).id == 9);
  CHECK(store.verify().ok());
}

TEST_CASE("a mapping keeps its files until it goes, and then the next save frees them") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Blobs blobs{{"w", random_bytes(8 * kPage, 1)}};
  std::optional<Mapping> mapping = store.snapshot(store.save(state_of(blobs))).map("w");
  store.save(2);
  CHECK(store.prune({.keep_last = 1}) == Ids{1});
  store.save(3);
  CHECK(bytes_in(scratch / "segments") > 8 * kPage);
  CHECK(same_bytes(mapping->bytes(), blobs.at("w")));
  mapping.reset();
  store.save(4);
  CHECK(bytes_in(scratch / "segments") == 0);
  CHECK(garbage_in(scratch.path()).empty());
}

TEST_CASE("scattered rewrites keep the store under 2.5 times one state") {
  const std::uint64_t pages = is_long_run() ? 2000 : 100;
  const Scratch scratch;
  const Store store = open_to_append(scratch.path(), 2);
  Blobs blobs{{"w", random_bytes(pages * kPage, 1)}};
  std::vector<std::uint64_t> order(pages);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 random(1);
  std::uint64_t peak = 0;
  std::uint64_t written = 0;
  for (int save = 0; save <= 200; ++save) {
    std::shuffle(order.begin(), order.end(), random);
    for (const std::uint64_t page : std::span(order).first(pages / 20)) {
      const Bytes fresh = random_bytes(kPage, random());
      std::memcpy(&blobs["w"][page * kPage], fresh.data(), kPage);
    }
    written += store.save(state_of(blobs)).bytes_written;
    peak = std::max(peak, bytes_in(scratch.path()));
    store.prune({.keep_last = 3});
  }
  const auto in_states = [&](std::uint64_t bytes) {
    return static_cast<double>(bytes) / static_cast<double>(pages * kPage);
  };
  fmt::print("at most {:.2f} states on disk; {:.3f} of a state written for each save\n",
             in_states(peak), (in_states(written) - 1) / 200);
  CHECK(in_states(peak) < 2.5);
  CHECK(holds(store.snapshot(), blobs));
}

TEST_CASE("saves that each change another small tensor keep few files, and move few bytes") {
  constexpr std::uint64_t kCount = 300;
  constexpr std::uint64_t kSize = 2000;
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  Blobs blobs;
  for (std::uint64_t at = 0; at < kCount; ++at) {
    blobs[std::to_string(at)] = random_bytes(kSize, at);
  }
  store.save(state_of(blobs));
  std::uint64_t written = 0;
  for (std::uint64_t at = 0; at < kCount; ++at) {
    blobs[std::to_string(at)] = random_bytes(kSize, kCount + at);
    const SnapshotInfo info = store.save(state_of(blobs));
    written +=
        info.bytes_written - fs::file_size(engine::Layout(store.path()).manifest({info.id, 0}));
    store.prune({.keep_last = 3});
    REQUIRE(files_in(scratch / "segments").size() <= 24);
  }
  CHECK(written < 8 * kCount * kSize);
  CHECK(holds(store.snapshot(), blobs));
}

TEST_CASE("tiny tensors are not moved again and again") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  Blobs blobs;
  for (std::uint64_t at = 0; at < 3000; ++at) {
    blobs[std::to_string(at)] = random_bytes(8, at);
  }
  store.save(state_of(blobs));
  const auto segments = files_in(scratch / "segments");
  for (int save = 0; save < 3; ++save) {
    store.save(state_of(blobs));
    store.prune({.keep_last = 1});
  }
  CHECK(files_in(scratch / "segments") == segments);
}

}  // namespace
}  // namespace ckptdb::test
