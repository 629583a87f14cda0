// Editing in place, with the kernel's record of written pages and without.

#include <algorithm>
#include <cstring>
#include <random>

#include "io/composite_region.hpp"
#include "io/page_map.hpp"
#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/inside.hpp"
#include "support/intercepting_file_system.hpp"
#include "support/scenario.hpp"

namespace ckptdb::test {
namespace {

/// A sandbox has no such file, or one that tells nothing. An old kernel's file cannot be scanned.
class PageMapStandIn : public engine::FileSystem {
 public:
  static constexpr const char* kOld = "/proc/self/./pagemap";

  explicit PageMapStandIn(const char* path) : path_(path) {}
  int open(const char* path, int flags) override {
    return FileSystem::open(path == std::string_view("/proc/self/pagemap") ? path_ : path, flags);
  }
  int control(int descriptor, unsigned long request, void* argument) override {
    errno = ENOTTY;
    return path_ == std::string_view(kOld) ? -1
                                           : FileSystem::control(descriptor, request, argument);
  }

 private:
  const char* path_;
  engine::ScopedFileSystem installed_{*this};
};

#define ON_EACH_PATH()           \
  const PageMapStandIn stand_in( \
      GENERATE("/proc/self/pagemap", PageMapStandIn::kOld, "/missing", "/dev/zero"))

TEST_CASE("the page map passes its test here, and one that tells nothing does not") {
  const Scratch scratch;
  overwrite_file(scratch / "file", Bytes(10));
  CHECK(engine::PageMap::try_open(scratch / "file"));
  const PageMapStandIn stand_in("/dev/zero");
  CHECK(!engine::PageMap::try_open(scratch / "file"));
}

TEST_CASE("writes are private until they are committed, and then cost what they changed") {
  ON_EACH_PATH();
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Blobs first{{"big", random_bytes(40 * kPage + 9, 1)}, {"small", random_bytes(100, 2)}};
  store.save(state_of(first), {.step = 7, .properties = {{"loss", 2.0}}});
  Blobs blobs = first;
  const Transaction edit = store.edit();
  const auto big = edit.tensor("big").bytes();
  big[3] = blobs["big"][3];
  CHECK(!edit.commit_if_changed());

  for (const std::size_t at : {std::size_t{0}, 33 * kPage, 40 * kPage + 8}) {
    big[at] = blobs["big"][at] ^= std::byte{1};
  }
  edit.tensor("small").bytes()[1] = blobs["small"][1] ^= std::byte{1};
  CHECK(holds(store.snapshot(), first));
  CHECK(same_bytes(store.snapshot().map("big").bytes(), first.at("big")));
  const SnapshotInfo info = edit.commit_if_changed().value();
  CHECK(holds(store.snapshot(), blobs));
  CHECK(info.bytes_written < kPage / 3);
  CHECK((info.parent == 1U && info.step == 7 && info.properties.contains("loss")));
  CHECK(!edit.commit_if_changed());

  // The same system page again, and back to what its file holds.
  big[0] = blobs["big"][0] ^= std::byte{1};
  CHECK(holds(store.snapshot(edit.commit({.step = 8, .tag = "tuned"})), blobs));
  CHECK(store.snapshot("tuned").info().step == 8);
  big[5] ^= std::byte{1};
  edit.close();
  CHECK(holds(store.snapshot(), blobs));
  CHECK(holds(store.snapshot(1), first));
  CHECK(fails(ErrorCode::InvalidArgument, "closed", [&] { edit.commit(); }));
}

TEST_CASE("a commit touches no page that was not written") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  store.save(state_of({{"w", random_bytes(64 * kPage, 1)}}));
  const Transaction edit = store.edit();
  const auto bytes = edit.tensor("w").bytes();
  bytes[0] ^= std::byte{1};
  const auto rest = bytes.subspan(kPage);
  REQUIRE(::mprotect(rest.data(), rest.size(), PROT_NONE) == 0);
  struct Counter : engine::FileSystem {
    std::atomic<int> pages = 0;
    ssize_t read(int descriptor, void* data, std::size_t size, off_t offset) override {
      pages += size >= kPage ? 1 : 0;
      return FileSystem::read(descriptor, data, size, offset);
    }
  } counter;
  const engine::ScopedFileSystem installed(counter);
  edit.commit();
  CHECK(counter.pages == 1);
}

TEST_CASE("random writes over many commits and prunes agree with plain memory, within a budget") {
  ON_EACH_PATH();
  constexpr std::uint64_t kBudget = 2 * kPage;
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  Blobs blobs{{"twin", random_bytes(17 * kPage + 50, 1)}};
  blobs["w"] = blobs["twin"];
  store.save(state_of(blobs));
  blobs["new"] = Bytes(9 * kPage + 1);
  std::mt19937_64 random(1);
  for (int edits = 0; edits < (is_long_run() ? 60 : 3); ++edits) {
    const Transaction edit = store.edit({.private_memory_budget = kBudget});
    const std::map<std::string, Mapping> open{
        {"w", edit.tensor("w")},
        {"new",
         edits == 0 ? edit.create("new", DType::UInt8, {9 * kPage + 1}) : edit.tensor("new")}};
    for (int commits = 0; commits < 10; ++commits) {
      for (std::uint64_t writes = random() % 40; writes > 0; --writes) {
        const char* name = random() % 2 == 0 ? "w" : "new";
        Bytes& plain = blobs[name];
        const std::uint64_t start = random() % plain.size();
        const std::uint64_t size =
            std::min(plain.size() - start, random() % 20 == 0 ? 2 * kPage : 9);
        const Bytes bytes = random() % 3 == 0 ? Bytes(size) : random_bytes(size, random());
        std::ranges::copy(bytes, &plain[start]);
        std::ranges::copy(bytes, &open.at(name).bytes()[start]);
      }
      edit.commit();
      store.prune({.keep_last = 1});
      REQUIRE(holds(store.snapshot(), blobs));
      std::uint64_t held = 0;
      for (const auto& [name, mapping] : open) {
        REQUIRE(same_bytes(mapping.bytes(), blobs[name]));
        held += private_bytes_in(mapping.bytes());
      }
      // Without the kernel's record, a write of the bytes that were there goes unseen.
      REQUIRE(held <= (engine::PageMap::try_open(scratch / "catalog") ? kBudget : 6 * kBudget));
      // An open edit pins nothing but its last commit.
      REQUIRE(files_in(scratch / "snapshots").size() == 1);
    }
  }
  CHECK(store.verify().ok());
  CHECK(bytes_in(scratch.path()) < 100 * kPage);
}

TEST_CASE("an edit is right even when the process has no mapping to spare") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  Blobs blobs{{"early", random_bytes(9 * kPage, 1)}, {"late", random_bytes(9 * kPage, 2)}};
  store.save(state_of(blobs));
  const Transaction edit = store.edit({.private_memory_budget = 0});
  (void)edit.tensor("early");
  engine::MapSlots all;
  for (std::uint64_t held = 0, more = std::uint64_t{1} << 32U; more > 0; more /= 2) {
    held += all.try_hold(held + more) ? more : 0;
  }
  for (std::size_t step = 0; step < 3; ++step) {
    for (auto& [name, bytes] : blobs) {
      edit.tensor(name).bytes()[step] = bytes[step] ^= std::byte{1};
    }
    REQUIRE(holds(store.snapshot(edit.commit()), blobs));
    store.prune({.keep_last = 1});
    // What could not be mapped afresh still shows the first snapshot's file.
    CHECK((step > 0 || fs::exists(scratch / "snapshots/1.0.dead")));
  }
  CHECK(same_bytes(edit.tensor("early").bytes(), blobs["early"]));
}

TEST_CASE("a slice is written in place") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Transaction edit = store.edit();
  edit.create("a/m", DType::UInt16, {3, 4});
  const std::vector<std::uint16_t> values{1, 2, 3, 4};
  const auto bytes = std::as_bytes(std::span(values));
  edit.write("a/m", {{1, 3}, {1, 4, 2}}, bytes);
  edit.write("a/m", {{0, 0}}, {});
  CHECK(fails(ErrorCode::OutOfRange, "'a/m'", [&] { edit.write("a/m", {{3, 4}}, bytes); }));
  CHECK(fails(ErrorCode::InvalidArgument, "16 bytes", [&] { edit.write("a/m", {{0, 2}}, bytes); }));
  CHECK(fails(ErrorCode::NotFound, "'a'", [&] { edit.write("a", {}, bytes); }));
  const std::vector<std::uint16_t> expected{0, 0, 0, 0, 0, 1, 0, 2, 0, 3, 0, 4};
  CHECK(same_bytes(read_all(store.snapshot(edit.commit()), "a/m"),
                   std::as_bytes(std::span(expected))));
}

TEST_CASE("an edit never gives damage a new checksum") {
  ON_EACH_PATH();
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Blobs blobs{{"w", random_bytes(3 * kPage, 1)}};
  store.save(state_of(blobs));
  damage(scratch.path(), pages_in(scratch.path(), 1)[1].layers[0].extent);
  const Transaction edit = store.edit();
  const auto bytes = edit.tensor("w").bytes();
  std::ranges::fill(bytes.subspan(kPage, GENERATE(std::size_t{1}, kPage - 1)), std::byte{7});
  const CommitOptions options{.encoding = GENERATE(Encoding::Auto, Encoding::Raw)};
  CHECK(fails(ErrorCode::Corruption, "'w'", [&] { edit.commit(options); }));
  CHECK(garbage_in(scratch.path()).empty());

  CHECK(!store.verify().ok());
  CHECK(fails(ErrorCode::Corruption, "'w'", [&] { store.edit().commit(); }));
  edit.set("w", tensor_over(blobs.at("w")));
  CHECK(holds(store.snapshot(edit.commit()), blobs));
}

TEST_CASE("damage beside a write is found as damage when its extent is written raw") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  store.save(state_of({{"w", random_bytes(3 * kPage, 1)}}));
  damage(scratch.path(), pages_in(scratch.path(), 1)[1].layers[0].extent);
  const Transaction edit = store.edit({.private_memory_budget = 0});
  edit.tensor("w").bytes()[0] ^= std::byte{1};
  CHECK(fails(ErrorCode::Corruption, "'w'", [&] { edit.commit(); }));
}

TEST_CASE("after a commit that fails at any call, the same edit commits whole") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path(), 1);
  Blobs blobs{{"w", random_bytes(2 * kPage, 1)}};
  store.save(state_of(blobs));
  const Transaction edit = store.edit({.private_memory_budget = GENERATE(std::uint64_t{0}, kPage)});
  const auto bytes = edit.tensor("w").bytes();
  std::size_t calls = 0;
  // Until there is a commit with too few calls for the fault to strike.
  for (std::size_t nth = 1; calls >= nth - 1; ++nth) {
    bytes[nth] = blobs["w"][nth] ^= std::byte{1};
    {
      calls = 0;
      const InterceptingFileSystem kernel([&](Call /*call*/) { return ++calls == nth ? EIO : 0; });
      (void)error_of([&] { edit.commit(); });
    }
    (void)edit.commit_if_changed();
    REQUIRE(holds(store.snapshot(), blobs));
    REQUIRE(same_bytes(bytes, blobs["w"]));
    store.save(state_of(blobs), {.branch = "other", .full = true});
    store.prune({.keep_last = 1});
  }
  CHECK(calls > 20);
}

TEST_CASE("a branch that moves at the last moment refuses the commit") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  save_step(store, 1);
  const Transaction edit = store.edit();
  edit.tensor("w").bytes()[0] ^= std::byte{1};
  const auto race = [&](std::uint64_t /*done*/, std::uint64_t /*total*/) {
    if (!files_in(scratch / "leases").empty() && store.snapshots().size() == 1) {
      save_step(store, 2);
    }
  };
  CHECK(
      fails(ErrorCode::Conflict, "moved to snapshot 2", [&] { edit.commit({.progress = race}); }));
  CHECK(holds(store.snapshot(), blobs_at(2)));
  CHECK(garbage_in(scratch.path()).empty());
}

TEST_CASE("a child may read an edit's mappings but not use the edit") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  Blobs blobs{{"w", random_bytes(2 * kPage, 1)}};
  store.save(state_of(blobs));
  const Transaction edit = store.edit();
  const auto bytes = edit.tensor("w").bytes();
  bytes[0] = blobs["w"][0] ^= std::byte{1};
  CHECK(Child([&] {
          ensure(same_bytes(bytes, blobs["w"]), "the child sees other bytes");
          bytes[kPage] ^= std::byte{1};
          ensure(fails(ErrorCode::InvalidArgument, "fork", [&] { edit.commit(); }), "it committed");
          edit.close();
        }).succeeds());
  CHECK(holds(store.snapshot(edit.commit()), blobs));
}

}  // namespace
}  // namespace ckptdb::test
