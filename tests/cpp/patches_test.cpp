// When a save chooses a patch, and reading through chains of patches.

#include <algorithm>
#include <random>

#include "support/catch.hpp"
#include "support/drift.hpp"
#include "support/folder_bucket.hpp"
#include "support/inside.hpp"
#include "support/read_counter.hpp"

namespace ckptdb::test {
namespace {

TEST_CASE("scattered changes cost little, and every version reads, slices and maps") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  std::mt19937_64 random(3);
  std::vector<Blobs> versions{{{"w", random_bytes(5 * kPage + 5000, 1)}, {"z", Bytes(2 * kPage)}}};
  store.save(state_of(versions[0]));
  for (int step = 0; step < 8; ++step) {
    Blobs next = versions.back();
    scatter(next["w"], 50, 256, random);
    scatter(next["z"], 50, 1, random);
    CHECK(store.save(state_of(next)).bytes_written < 20'000);
    versions.push_back(std::move(next));
  }
  for (std::size_t at = 0; at < versions.size(); ++at) {
    const Snapshot snapshot = store.snapshot(at + 1);
    REQUIRE(holds(snapshot, versions[at]));
    for (const auto& [name, bytes] : versions[at]) {
      REQUIRE(same_bytes(snapshot.map(name).bytes(), bytes));
      Bytes part(1000);
      const ReadCounter reads;
      snapshot.read(name, {{kPage + 10, kPage + 1010}}, part);
      REQUIRE(same_bytes(part, std::span(bytes).subspan(kPage + 10, 1000)));
      REQUIRE(reads.bytes() < kPage + 40'000);
    }
  }
  CHECK(store.verify().ok());
}

TEST_CASE("chains are bounded in depth and in weight, and no one save rewrites everything") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  const auto [runs, length] = GENERATE(table<std::uint64_t, std::uint64_t>({{1, 1}, {10, 1000}}));
  std::mt19937_64 random(4);
  Blobs blobs;
  for (int number = 0; number < 24; ++number) {
    blobs["w" + std::to_string(number)] = random_bytes(kPage / 4, random());
  }
  store.save(state_of(blobs));
  std::size_t deepest = 0;
  for (int step = 0; step < 70; ++step) {
    std::size_t rewritten = 0;
    for (auto& blob : blobs) {
      scatter(blob.second, runs, length, random);
    }
    const SnapshotInfo info = store.save(state_of(blobs));
    for (const engine::Page& page : pages_in(scratch.path(), info.id)) {
      std::uint64_t weight = 0;
      for (const engine::Layer& patch : page.patches()) {
        weight += patch.extent.size;
      }
      REQUIRE(weight <= kPage / 4 * 14 / 10);
      deepest = std::max(deepest, page.patches().size());
      rewritten += page.is_raw() ? 1U : 0U;
    }
    REQUIRE(rewritten <= blobs.size() * 2 / 3);
  }
  CHECK(deepest > 5);
  CHECK(deepest <= 56);
  CHECK(holds(store.snapshot(), blobs));
}

TEST_CASE("a save in which everything changed reads no page of its parent") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  store.save(state_of({{"w", random_bytes(40 * kPage, 1)}}));
  const Blobs next{{"w", random_bytes(40 * kPage, 2)}};
  {
    const ReadCounter reads;
    store.save(state_of(next));
    CHECK(reads.bytes() < kPage / 4);
  }
  CHECK(holds(store.snapshot(), next));
}

TEST_CASE("a tensor is patched whatever comes before it") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path(), 1);
  const Bytes twice = GENERATE(true, false) ? random_bytes(2 * kPage, 1) : Bytes(2 * kPage);
  Blobs blobs{{"a", twice}, {"b", twice}, {"c", random_bytes(GENERATE(1U, 2U) * kPage, 2)}};
  store.save(state_of(blobs));
  nudge(blobs["c"], 1);
  CHECK(store.save(state_of(blobs)).bytes_written < 3000);
  nudge(blobs["a"], 2);
  blobs["b"] = blobs["a"];
  nudge(blobs["c"], 3);
  CHECK(store.save(state_of(blobs)).bytes_written < 3000);
  CHECK(holds(store.snapshot(), blobs));
}

TEST_CASE("a file system that refuses direct writes gets ordinary ones") {
  struct Refuser : engine::FileSystem {
    int refusals = 0;
    ssize_t write(int descriptor, const void* data, std::size_t size, off_t offset) override {
      if ((::fcntl(descriptor, F_GETFL) & O_DIRECT) == 0) {
        return FileSystem::write(descriptor, data, size, offset);
      }
      ++refusals;
      errno = EINVAL;
      return -1;
    }
  } refuser;
  const Scratch scratch;
  const Store store = open_to_append(scratch.path(), 1);
  store.save(state_of({{"w", random_bytes(30 * kPage, 1)}}));
  const Blobs next{{"w", random_bytes(30 * kPage, 2)}};
  const engine::ScopedFileSystem installed(refuser);
  CHECK(holds(store.snapshot(store.save(state_of(next))), next));
  CHECK(refuser.refusals <= 1);
}

TEST_CASE("the raw encoding leaves no patch, old or new") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  Blobs blobs{{"w", random_bytes(3 * kPage, 1)}};
  store.save(state_of(blobs));
  blobs["w"][5] ^= std::byte{1};
  store.save(state_of(blobs));
  blobs["w"][kPage] ^= std::byte{1};
  store.save(state_of(blobs), {.encoding = Encoding::Raw});
  CHECK(pages_in(scratch.path(), 2)[0].patches().size() == 1);
  CHECK(std::ranges::all_of(pages_in(scratch.path(), 3), &engine::Page::is_raw));
  CHECK(holds(store.snapshot(), blobs));
}

TEST_CASE("a damaged page is never patched") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  Blobs blobs{{"w", random_bytes(kPage, 1)}};
  store.save(state_of(blobs));
  blobs["w"][5] ^= std::byte{1};
  store.save(state_of(blobs));
  damage(scratch.path(), pages_in(scratch.path(), 2)[0].layers[GENERATE(0U, 1U)].extent);
  blobs["w"][9] ^= std::byte{1};
  CHECK(holds(store.snapshot(store.save(state_of(blobs))), blobs));
  CHECK(pages_in(scratch.path(), 3)[0].is_raw());
}

TEST_CASE("a page that changes between its hash and its patch fails the save") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  Blobs blobs{{"w", random_bytes(kPage, 1)}};
  store.save(state_of(blobs));
  blobs["w"][5] ^= std::byte{1};
  struct Meddler : engine::FileSystem {
    std::byte* target = nullptr;
    ssize_t read(int descriptor, void* data, std::size_t size, off_t offset) override {
      *target ^= size == kPage ? std::byte{1} : std::byte{0};
      return FileSystem::read(descriptor, data, size, offset);
    }
  } meddler;
  meddler.target = &blobs["w"][77];
  const engine::ScopedFileSystem installed(meddler);
  CHECK(fails(ErrorCode::Conflict, "changed while", [&] { store.save(state_of(blobs)); }));
}

TEST_CASE("patches that outlive their neighbours move, so pruning bounds the disk") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  std::mt19937_64 random(5);
  Blobs blobs{{"cold", random_bytes(32 * kPage, 1)}, {"hot", {}}};
  for (std::uint64_t step = 0; step < 60; ++step) {
    blobs["hot"] = random_bytes(2 * kPage, random());
    scatter(blobs["cold"], 4, 100, random);
    const SnapshotInfo info = store.save(state_of(blobs));
    store.prune({.keep_last = 1});
    REQUIRE((step == 0 || info.bytes_written < 4 * kPage));
    REQUIRE(bytes_in(scratch.path()) < 44 * kPage);
  }
  CHECK(holds(store.snapshot(), blobs));
}

TEST_CASE("mapping a patched tensor copies only what the patches touch, within a limit") {
  const Scratch scratch;
  std::mt19937_64 random(6);
  Blobs blobs{{"w", random_bytes(16 * kPage, 1)}};
  const Store store =
      Store::open(scratch.path(), {.mode = Mode::Append, .private_memory_limit = kPage});
  store.save(state_of(blobs));
  scatter(blobs["w"], 16, 1, random);
  const Mapping mapping = store.snapshot(store.save(state_of(blobs))).map("w");
  CHECK(same_bytes(mapping.bytes(), blobs["w"]));
  CHECK(private_bytes_in(mapping.bytes()) <= 16 * engine::system_page_size());

  scatter(blobs["w"], 5000, 1, random);
  const Snapshot patched = store.snapshot(store.save(state_of(blobs)));
  CHECK(fails(ErrorCode::InvalidArgument, "compact", [&] { (void)patched.map("w"); }));
  store.save(state_of(blobs), {.encoding = Encoding::Raw});
  CHECK(private_bytes_in(store.snapshot().map("w").bytes()) == 0);
}

/// A snapshot's values in memory, which take up each later snapshot.
class Follower {
 public:
  explicit Follower(Blobs blobs) : held(std::move(blobs)) {}

  template <typename... Since>
  std::uint64_t bytes_to_load(const Snapshot& snapshot, const Since&... since) {
    Dict state;
    for (auto& [name, bytes] : held) {
      state.emplace_back(name, Tensor::view(DType::UInt8, {bytes.size()}, std::span(bytes)));
    }
    const ReadCounter reads;
    snapshot.load_into(state, since...);
    return reads.bytes();
  }

  Blobs held;
};

TEST_CASE("a follower reads only what changed since the snapshot that it holds") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  std::mt19937_64 random(7);
  Blobs blobs{{"frozen", random_bytes(40 * kPage, 1)}, {"w", random_bytes(8 * kPage, 2)}};
  store.save(state_of(blobs));
  Follower follower(blobs);
  const auto bytes_to_load = [&](const auto&... since) {
    const std::uint64_t bytes = follower.bytes_to_load(store.snapshot(), since...);
    REQUIRE((follower.held == blobs));
    return bytes;
  };

  for (int step = 0; step < 2; ++step) {
    scatter(blobs["w"], 1000, 1, random);
    store.save(state_of(blobs));
  }
  CHECK(bytes_to_load(LoadIntoOptions{.since = 1}) < 30'000);

  std::ranges::copy(random_bytes(kPage, 3), blobs["frozen"].begin());
  blobs["w"][0] ^= std::byte{1};
  follower.held["w"][1] ^= std::byte{1};  // So its patch alone gives the wrong page.
  const Snapshot third = store.snapshot();
  store.save(state_of(blobs));
  store.prune({.keep_last = 1});
  CHECK(bytes_to_load(third) < 3 * kPage);
  CHECK(bytes_to_load(LoadIntoOptions{.since = 3}) > 48 * kPage);
  CHECK(fails(ErrorCode::NotFound, "'9'", [&] { bytes_to_load(LoadIntoOptions{.since = 9}); }));
}

TEST_CASE("a follower reads only the change where a chain is merged, ends or moves") {
  constexpr std::uint64_t kChanges = 2500;
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  const bool same_words_change = GENERATE(true, false);
  const bool prunes = GENERATE(true, false);
  Blobs blobs{{"w", random_bytes(kPage, 1)}};
  Snapshot since = store.snapshot(store.save(state_of(blobs)));
  Follower follower(blobs);
  int merges = 0;
  int ends = 0;
  for (std::uint64_t step = 0; step < 70; ++step) {
    creep(blobs["w"], kChanges, same_words_change ? 0 : step);
    const Snapshot head = store.snapshot(store.save(state_of(blobs)));
    const engine::Page page = pages_in(scratch.path(), head.info().id)[0];
    merges += page.step && !page.is_raw() ? 1 : 0;
    ends += page.step && page.is_raw() ? 1 : 0;
    if (prunes) {
      store.prune({.keep_last = 1});
    }
    REQUIRE(follower.bytes_to_load(head, since) < 2 * kChanges);
    REQUIRE((follower.held == blobs));
    since = head;
  }
  CHECK((same_words_change ? merges >= 3 && ends == 0 : ends >= 1));
  CHECK(holds(store.snapshot(), blobs));
}

TEST_CASE("a damaged step patch costs a follower only time") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  Blobs blobs{{"w", random_bytes(kPage, 1)}};
  Follower follower(blobs);
  SnapshotId head = store.save(state_of(blobs)).id;
  for (; !pages_in(scratch.path(), head)[0].step; head = store.save(state_of(blobs)).id) {
    REQUIRE(head < 60);
    follower.held = blobs;
    creep(blobs["w"], 20'000, head);
  }
  const engine::Extent step = pages_in(scratch.path(), head)[0].step->patch.extent;
  flip_bit(engine::Layout(scratch.path()).segment(step.segment), step.offset + GENERATE(0U, 1000U));
  CHECK(follower.bytes_to_load(store.snapshot(), store.snapshot(head - 1)) > kPage);
  CHECK((follower.held == blobs));
  CHECK(store.verify().ok());

  const Scratch elsewhere(Scratch::kInMemory);
  FolderBucket pushed(elsewhere / "bucket");
  store.push(pushed);
  FolderBucket pulled(elsewhere / "bucket");
  open_to_append(elsewhere / "pulled").pull(pulled);
  CHECK(holds(Store::open(elsewhere / "pulled").snapshot(), blobs));

  CHECK(store.save(state_of(blobs)).bytes_written < 2000);
  store.prune({.keep_last = 1});
  CHECK(store.snapshots().size() == 1);
  CHECK(holds(store.snapshot(), blobs));
}

}  // namespace
}  // namespace ckptdb::test
