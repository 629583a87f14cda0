// What compaction makes of a history.

#include <numeric>

#include "support/catch.hpp"
#include "support/drift.hpp"
#include "support/inside.hpp"
#include "support/read_counter.hpp"
#include "support/scenario.hpp"

namespace ckptdb::test {
namespace {

bool maps_with_no_copy(const fs::path& path, const Ref& ref) {
  const Snapshot snapshot = Store::open(path, {.private_memory_limit = 0}).snapshot(ref);
  return !error_of([&] { (void)snapshot.map_all(snapshot.names()); });
}

bool has_nothing_to_do(const Store& store, const CompactOptions& options = {}) {
  const auto files = files_in(store.path());
  const Bytes catalog = read_file(store.path() / "catalog");
  const CompactReport report = store.compact(options);
  return report.rewritten.empty() && report.bytes_after == report.bytes_before &&
         files_in(store.path()) == files && read_file(store.path() / "catalog") == catalog;
}

std::size_t deepest_chain(const Store& store) {
  std::size_t deepest = 0;
  for (const SnapshotInfo& info : store.snapshots()) {
    for (const engine::Page& page : pages_in(store.path(), info.id)) {
      deepest = std::max(deepest, page.layers.size());
    }
  }
  return deepest;
}

TEST_CASE("older snapshots become deltas, and the head stays raw") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  Blobs blobs{{"frozen", random_bytes(kPage, 1)}, {"w", random_bytes(3 * kPage + 9000, 2)}};
  Saved saved;
  for (std::uint64_t step = 0; step < 6; ++step) {
    drift(blobs["w"], 10 + step);
    saved[store.save(state_of(blobs), {.properties = {{"loss", 0.5}}}).id] = blobs;
  }
  const auto infos = store.snapshots();
  const auto files = files_in(scratch.path());
  const CompactReport estimate = Store::open(scratch.path()).compact({.dry_run = true});
  CHECK(files_in(scratch.path()) == files);

  const CompactReport report = store.compact();
  CHECK(holds_all(store, saved));
  CHECK(store.snapshots() == infos);
  CHECK(report.bytes_before == estimate.bytes_before);
  CHECK(report.bytes_after == bytes_in(scratch / "segments") + bytes_in(scratch / "snapshots"));
  // A delta takes a bit and a half for each byte.
  CHECK(report.bytes_after < 8 * kPage);
  CHECK(
      std::abs(static_cast<double>(estimate.bytes_after) / static_cast<double>(report.bytes_after) -
               1) < 0.1);
  CHECK(pages_in(scratch.path(), 3)[1].layers.size() == 4);
  CHECK(deepest_chain(store) == 5);
  CHECK(maps_with_no_copy(scratch.path(), 6));
  CHECK(has_nothing_to_do(store));
  CHECK(store.compact({.dry_run = true}).rewritten.empty());
  {
    Bytes part(10);
    const Snapshot oldest = store.snapshot(1);
    const ReadCounter reads;
    oldest.read("w", {{kPage, kPage + 10}}, part);
    CHECK(same_bytes(part, std::span(saved[1]["w"]).subspan(kPage, 10)));
    CHECK(reads.bytes() < 2 * kPage + kPage / 10);
  }
  CHECK(
      fails(ErrorCode::InvalidArgument, "reading", [&] { Store::open(scratch.path()).compact(); }));
}

TEST_CASE("heads and tags map with no copy, however they were saved") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  // Two tables and a short third, with a hole of zeros.
  Blobs blobs{{"small", nibbles(5000, 1)}, {"w", nibbles(65 * kPage + 100, 2)}};
  std::fill_n(blobs["w"].begin() + kPage, 2 * kPage, std::byte{0});
  Saved saved{
      {store.save(state_of(blobs), {.tag = "packed", .encoding = Encoding::Packed}).id, blobs}};
  blobs["w"][40 * kPage] ^= std::byte{1};
  saved[store.save(state_of(blobs)).id] = blobs;
  REQUIRE(!maps_with_no_copy(scratch.path(), "main"));

  const CompactReport report = store.compact();
  CHECK(maps_with_no_copy(scratch.path(), "main"));
  CHECK(maps_with_no_copy(scratch.path(), "packed"));
  CHECK(holds_all(store, saved));
  CHECK(report.bytes_after < (64 + 32 + 1) * kPage);
  CHECK(has_nothing_to_do(store));

  CHECK(store.compact({.archive = true}).bytes_after < 33 * kPage);
  CHECK(holds_all(store, saved));
  CHECK(has_nothing_to_do(store, {.archive = true}));
}

TEST_CASE("equal pages are stored once, across branches and names") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Bytes common = random_bytes(4 * kPage, 1);
  Bytes moved = random_bytes(kPage, 2);
  moved.insert(moved.end(), common.begin(), common.begin() + 3 * kPage);
  Saved saved;
  for (const auto& [branch, blobs] : std::vector<std::pair<std::string, Blobs>>{
           {"a", {{"x", moved}}}, {"a", {{"w", common}}}, {"b", {{"v", common}, {"w", common}}}}) {
    saved[store.save(state_of(blobs), {.branch = branch, .full = true}).id] = blobs;
  }
  store.compact();
  CHECK(holds_all(store, saved));
  CHECK(stored_as(store, "raw") == 5 * kPage);
  CHECK(stored_as(store, "dead") == 0);
  CHECK(bytes_in(scratch / "segments") < 6 * kPage);
}

TEST_CASE("chains are bounded, and compacting after every save costs no more room") {
  const Scratch scratch(Scratch::kInMemory);
  const Store once = open_to_append(scratch / "once");
  const Store often = open_to_append(scratch / "often");
  Blobs blobs{{"w", nibbles(16 * 1024, 1)}};
  Saved saved;
  for (std::uint64_t step = 0; step < 30; ++step) {
    drift(blobs["w"], 10 + step);
    saved[once.save(state_of(blobs)).id] = blobs;
    often.save(state_of(blobs));
    // Only the newest chain is touched.
    REQUIRE(often.compact().rewritten.size() <= 10);
  }
  once.compact();
  for (const Store* store : {&once, &often}) {
    CHECK(holds_all(*store, saved));
    CHECK(deepest_chain(*store) == (store == &once ? 5 : 6));
    CHECK(stored_as(*store, "packed") < 5 * 9000);
  }
}

TEST_CASE("a few more edits on full chains do not make compaction store the state again") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  Blobs blobs{{"w", random_bytes(kPage, 1)}};
  std::uint64_t first = 0;
  for (std::uint64_t step = 0; step < 76; ++step) {
    nudge(blobs["w"], step);
    store.save(state_of(blobs));
    if (step >= 70) {
      const std::uint64_t size = store.compact().bytes_after;
      first = first == 0 ? size : first;
      REQUIRE(size < first + kPage / 4);
    }
  }
}

TEST_CASE("after a prune, compaction frees the layers that only led to what is left") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  Blobs blobs{{"w", random_bytes(2 * kPage, 1)}};
  Saved saved;
  for (std::int64_t step = 0; step <= 8; ++step) {
    drift(blobs["w"], static_cast<std::uint64_t>(10 + step));
    saved[store.save(state_of(blobs), {.step = step}).id] = blobs;
  }
  store.compact();
  const auto differences = [&] { return stored_as(store, "delta") + stored_as(store, "patch"); };
  const std::uint64_t before = differences();
  store.prune({.keep_every = 4});
  CHECK(holds_all(store, saved));
  store.compact();
  CHECK(holds_all(store, saved));
  CHECK(deepest_chain(store) == 3);
  CHECK(differences() < before * 3 / 10);
}

TEST_CASE("compaction needs spare room for one step only") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  for (std::uint64_t step = 0; step < 8; ++step) {
    store.save(state_of({{"w", nibbles(4 * kPage, step)}}));
  }
  const std::uint64_t before = bytes_in(scratch / "segments");
  std::uint64_t most = 0;
  store.compact({.progress = [&](std::uint64_t, std::uint64_t) {
    most = std::max(most, bytes_in(scratch / "segments"));
  }});
  CHECK(most > before);
  CHECK(most < before + 3 * kPage);
}

/// Each snapshot changes one byte of a tensor, and all of another.
void save_small_history(const Store& store, std::uint64_t count) {
  Blobs blobs{{"sparse", random_bytes(4096, 1)}, {"dense", random_bytes(4096, 2)}};
  for (std::uint64_t step = 0; step < count; ++step) {
    nudge(blobs["sparse"], step, 1);
    drift(blobs["dense"], step);
    store.save(state_of(blobs));
  }
}

TEST_CASE("ten times the snapshots take about ten times the reading to compact") {
  const auto bytes_read_for = [](std::uint64_t count) {
    const Scratch scratch(Scratch::kInMemory);
    const Store store = open_to_append(scratch.path());
    save_small_history(store, count);
    const ReadCounter reads;
    const CompactReport report = store.compact();
    CHECK(report.bytes_after < report.bytes_before);
    return reads.bytes();
  };
  CHECK(bytes_read_for(300) < 13 * bytes_read_for(30));
}

TEST_CASE("a history that differences would make larger is left as it is") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  const auto [size, count] = GENERATE(
      table<std::uint64_t, std::uint64_t>({{4096, 3}, {4096, 30}, {20'000, 60}, {kPage + 9, 20}}));
  Blobs blobs{{"w", random_bytes(size, 1)}};
  Saved saved;
  for (std::uint64_t step = 0; step < count; ++step) {
    nudge(blobs["w"], step, 1);
    const Encoding encoding = step + 1 == count ? Encoding::Raw : Encoding::Auto;
    saved[store.save(state_of(blobs), {.encoding = encoding, .full = step + 1 == count}).id] =
        blobs;
  }
  const std::uint64_t step_bytes = GENERATE(1U, 100 * kPage);
  for (const bool archive : {false, true}) {
    const CompactReport estimate = store.compact({.archive = archive, .dry_run = true});
    const CompactReport report = store.compact({.archive = archive, .step_bytes = step_bytes});
    CHECK(estimate.bytes_after <= estimate.bytes_before);
    CHECK(report.bytes_after <= report.bytes_before);
    CHECK(holds_all(store, saved));
    CHECK(garbage_in(scratch.path()).empty());
  }
}

/// Trains a few tensors in every way that a store tells apart, and keeps what it must hold.
class RandomHistory {
 public:
  RandomHistory(const Store& store, std::uint64_t seed) : store_(store), random_(seed) {
    blobs_ = {{"a", nibbles(kPage + 5000, seed)},
              {"b", random_bytes(20'000, seed)},
              {"c", nibbles(3000, seed + 1)},
              {"d", Bytes(2 * kPage + 10)}};
  }

  void act() {
    const auto infos = store_.snapshots();
    const SnapshotId any = infos.empty() ? 0 : infos[random_() % infos.size()].id;
    switch (any == 0 ? 9 : random_() % 10) {
      case 0:
        return store_.tag(random_() % 2 == 0 ? "x" : "y", any);
      case 1:
        return (void)error_of([&] { store_.delete_snapshot(any); });
      case 2:
        blobs_ = saved_.at(any);
        return;
      default:
        return save();
    }
  }

  [[nodiscard]] const Saved& saved() const { return saved_; }

 private:
  void save() {
    for (auto& [name, bytes] : blobs_) {
      switch (random_() % 8) {
        case 0:
        case 1:
          drift(bytes, random_());
          break;
        case 2:
        case 3:
          nudge(bytes, random_(), 2);
          break;
        case 4:
          bytes = random_() % 3 == 0 ? blobs_.at("a") : Bytes(bytes.size() + random_() % 2);
          break;
        default:
          break;
      }
    }
    const SaveOptions options{.branch = random_() % 4 == 0 ? "side" : "main",
                              .encoding = static_cast<Encoding>(random_() % 3),
                              .full = random_() % 8 == 0};
    saved_[store_.save(state_of(blobs_), options).id] = blobs_;
  }

  const Store& store_;
  std::mt19937_64 random_;
  Blobs blobs_;
  Saved saved_;
};

TEST_CASE("any history keeps its bits, and a second compaction has nothing to do") {
  std::vector<std::uint64_t> seeds(is_long_run() ? 300 : kIsSanitized ? 2 : 8);
  std::iota(seeds.begin(), seeds.end(), 0);
  // Gains wait among changes that are given up, waste shows only after that, and a short raw page
  // lies among dead bytes.
  seeds.insert(seeds.end(), {41, 213, 292});
  for (const std::uint64_t seed : seeds) {
    const Scratch scratch(Scratch::kInMemory);
    const Store store = open_to_append(scratch / "store");
    const Store backup = open_to_append(scratch / "backup");
    RandomHistory history(store, seed);
    std::mt19937_64 random(seed);
    for (int round = 0; round < 5; ++round) {
      INFO("seed " << seed << ", round " << round);
      for (std::uint64_t count = 1 + random() % 6; count > 0; --count) {
        history.act();
      }
      const CompactOptions options{.archive = random() % 4 == 0,
                                   .step_bytes = random() % 2 * 4 * kPage};
      if (random() % 3 == 0) {
        CompactOptions stopped = options;
        stopped.progress = [left = random() % 20](std::uint64_t, std::uint64_t) mutable {
          if (left-- == 0) {
            throw Error(ErrorCode::Conflict, "stop");
          }
        };
        (void)error_of([&] { store.compact(stopped); });
      }
      store.compact(options);
      REQUIRE(holds_all(store, history.saved()));
      REQUIRE(garbage_in(store.path()).empty());
      REQUIRE(has_nothing_to_do(store, options));
      REQUIRE(stored_as(store, "dead") <= bytes_in(store.path() / "segments") / 32);
      for (const auto& [branch, head] :
           options.archive ? std::map<std::string, SnapshotId>() : store.branches()) {
        for (const engine::Page& page : pages_in(store.path(), head)) {
          REQUIRE((page.is_raw() || page.is_zero()));
        }
      }
      if (random() % 2 == 0) {
        store.copy_to(backup);
        REQUIRE(holds_all(backup, history.saved()));
        REQUIRE(backup.branches() == store.branches());
      }
    }
    REQUIRE((store.verify().ok() && backup.verify().ok()));
  }
}

}  // namespace
}  // namespace ckptdb::test
