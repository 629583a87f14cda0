// What a copy moves, and what it does to the refs of its destination.

#include "support/catch.hpp"
#include "support/drift.hpp"
#include "support/inside.hpp"

namespace ckptdb::test {
namespace {

using Branches = std::map<std::string, SnapshotId>;

struct TwoStores {
  /// Returns the bytes written.
  std::uint64_t copy(const CopyOptions& options = {}) const {
    std::uint64_t bytes = 0;
    for (const CopiedSnapshot& each : from.copy_to(to, options)) {
      bytes += each.bytes_written;
    }
    return bytes;
  }

  void save(const SaveOptions& options = {}) {
    saved[from.save(state_of(blobs), options).id] = blobs;
  }

  Scratch scratch;
  Store from = open_to_append(scratch / "from");
  Store to = open_to_append(scratch / "to");
  Blobs blobs{{"frozen", random_bytes(2 * kPage, 1)}, {"w", random_bytes(3 * kPage, 2)}};
  Saved saved;
};

TEST_CASE_METHOD(TwoStores, "a copy of everything has the same ids, refs and records") {
  const Bytes config = random_bytes(100, 3);
  save({.step = 5, .attachments = Attachments{{"config", tensor_over(config)}}, .tag = "moved"});
  save({.branch = "gone"});
  save();
  save({.properties = {{"loss", 0.5}}, .branch = "side"});
  save();
  from.delete_snapshot(3);
  from.delete_branch("gone");
  from.tag("moved", 4);
  from.branch("main", 1, true);
  from.branch("other", 5);
  copy();
  from.annotate(4, {{"loss", 0.25}});
  from.tag("late", 2);
  CHECK(copy() == 0);

  auto expected = from.snapshots();
  const auto found = to.snapshots();
  REQUIRE(found.size() == 4);
  for (std::size_t at = 0; at < found.size(); ++at) {
    expected[at].bytes_written = found[at].bytes_written;
    expected[at].parent = expected[at].parent == 3U ? std::nullopt : expected[at].parent;
  }
  CHECK(found == expected);
  CHECK(to.branches() == from.branches());
  CHECK(to.snapshot(5).attachment("config") == config);
  CHECK(holds_all(to, saved));
  fs::remove(to.path() / "index.mdb");
  CHECK(to.snapshots() == expected);
}

TEST_CASE_METHOD(TwoStores, "a copy moves only what the destination lacks") {
  save();
  nudge(blobs["w"], 1);
  save();
  // The destination takes this one flat, so their chains differ from here on.
  CHECK(copy({.refs = {"main"}}) < 5 * kPage + 80'000);
  for (const bool compacts : {false, true}) {
    nudge(blobs["w"], compacts ? 2 : 3);
    save();
    CHECK(copy({.refs = {"main"}}) < 3000);
    (compacts ? from : to).compact();
  }
  blobs["renamed"] = std::exchange(blobs["frozen"], Bytes(10));
  save({.full = true});
  CHECK(copy({.refs = {"main"}}) < 3000);
  CHECK(holds_all(to, saved));
  CHECK(to.verify().ok());
}

TEST_CASE_METHOD(TwoStores,
                 "a compacted history stays small, and one snapshot leaves its chain behind") {
  for (std::uint64_t step = 0; step < 8; ++step) {
    drift(blobs["w"], 10 + step);
    save();
  }
  const std::uint64_t size = from.compact().bytes_after;
  CHECK(copy() < size + size / 50);
  CHECK(holds_all(to, saved));
  const Snapshot head = Store::open(to.path(), {.private_memory_limit = 0}).snapshot();
  CHECK(same_bytes(head.map("w").bytes(), blobs["w"]));

  const Store alone = open_to_append(scratch / "alone");
  CHECK(from.copy_to(alone, {.refs = {1}}).at(0).bytes_written < 5 * kPage + 80'000);
  CHECK(holds(alone.snapshot(), saved[1]));
}

TEST_CASE_METHOD(TwoStores, "a branch never goes back to a copy, unless it is named") {
  save({.tag = "first"});
  save();
  copy({.refs = {2}});
  CHECK(from.copy_to(to, {.refs = {"first"}}).at(0).destination == 3);
  CHECK(to.branches() == Branches{{"main", 2}});
  CHECK(to.snapshot("first").info().id == 3);
  fs::remove(to.path() / "index.mdb");
  CHECK(to.branches() == Branches{{"main", 2}});

  save();
  const SnapshotId own = to.save(1).id;
  copy();
  CHECK(to.branches() == Branches{{"main", own}});
  copy({.refs = {"main"}, .branch = "theirs"});
  CHECK(holds(to.snapshot("theirs"), saved[3]));
}

TEST_CASE_METHOD(TwoStores, "what a backup has pruned or thinned comes back only if it is wanted") {
  for (std::uint64_t step = 0; step < 7; ++step) {
    nudge(blobs["w"], step);
    save();
    copy();
    to.prune({.keep_last = 3});
    to.compact({.drop = {"frozen"}});
  }
  CHECK(copy() == 0);
  CHECK(ids_of(to.snapshots()) == std::vector<SnapshotId>{5, 6, 7});
  from.tag("best", 2);
  copy();
  CHECK(holds(to.snapshot("best"), saved[2]));
  copy({.refs = {5}});
  CHECK(holds(to.snapshot(5), saved[5]));
  CHECK(to.snapshot(6).names().size() == 1);
  // Nor does a thinned one replace what is whole.
  to.copy_to(from, {.refs = {6}});
  CHECK(holds_all(from, saved));
}

TEST_CASE_METHOD(TwoStores, "a copy to a named branch takes no tag from another") {
  to.save(1, {.tag = "best", .branch = "a"});
  save({.tag = "best"});
  copy({.branch = "b"});
  CHECK(to.snapshot("best").info().branch == "a");
}

TEST_CASE_METHOD(TwoStores, "a copy that cannot be made changes nothing") {
  save();
  save({.tag = "x"});
  to.save(1, {.branch = "x"});
  const auto files = files_in(to.path());
  CHECK(fails(ErrorCode::Conflict, "'x' is a branch", [&] { copy(); }));
  CHECK(fails(ErrorCode::NotFound, "did you mean 'main'?", [&] { copy({.refs = {1, "mian"}}); }));
  CHECK(fails(ErrorCode::InvalidArgument, "cannot name", [&] { copy({.branch = "7"}); }));
  CHECK(
      fails(ErrorCode::InvalidArgument, "reading", [&] { from.copy_to(Store::open(to.path())); }));
  CHECK(files_in(to.path()) == files);
  CHECK(from.copy_to(from).at(1).bytes_written == 0);
}

}  // namespace
}  // namespace ckptdb::test
