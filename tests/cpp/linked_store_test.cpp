// Stores of one snapshot that share their files with another store.

#include <algorithm>

#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/intercepting_file_system.hpp"
#include "support/scenario.hpp"

namespace ckptdb::test {
namespace {

using Ids = std::vector<SnapshotId>;

void save_and_link(const Store& store, std::int64_t step, const fs::path& folder) {
  const Blobs blobs = blobs_at(step);
  store.save_and_open(state_of(blobs), {.step = step}).link_to(folder);
}

bool is_whole_at(const fs::path& folder, std::int64_t step) {
  const Store store = Store::open(folder);
  return store.snapshots().size() == 1 && holds(store.snapshot(), blobs_at(step)) &&
         store.verify().ok();
}

std::vector<fs::path> names_in(const fs::path& folder) {
  std::vector<fs::path> names;
  for (const auto& entry : fs::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

TEST_CASE("a linked store shares its files, or copies them, and outlives its source") {
  const int refusal = GENERATE(0, EXDEV, EPERM, EMLINK);
  const Scratch scratch;
  const Store store = open_to_append(scratch / "run");
  const Bytes note = random_bytes(100, 1);
  const Attachments files{{"a/note", tensor_over(note)}, {"catalog", tensor_over(note)}};
  save_step(store, 1, {.attachments = files});
  {
    const InterceptingFileSystem kernel(
        [&](Call call) { return call == Call::Link ? refusal : 0; });
    save_and_link(store, 2, scratch / "two");
  }
  for (const char* part : {"two/segments", "two/snapshots"}) {
    for (const fs::path& file : files_in(scratch / part)) {
      CHECK(fs::hard_link_count(file) == (refusal == 0 ? 2 : 1));
    }
  }
  store.compact();
  fs::remove_all(scratch / "run");
  CHECK(is_whole_at(scratch / "two", 2));
  CHECK(read_file(scratch / "two/a/note") == note);
  CHECK(Store::open(scratch / "two").snapshot().attachment("catalog") == note);
  fs::remove_all(scratch / "two/a");
  CHECK(trouble_carrying_on(scratch / "two").empty());
}

TEST_CASE("a linked store has the tags and late properties, and changing it leaves its source") {
  const Scratch scratch;
  const Store store = open_to_append(scratch / "run");
  save_step(store, 1, {.tag = "best", .branch = "side"});
  store.annotate(1, {{"loss", 0.5}});
  store.snapshot(1).link_to(scratch / "one");
  const Store linked = open_to_append(scratch / "one");
  CHECK(linked.snapshot("best").info().properties == Properties{{"loss", 0.5}});
  edit_to_step(linked, 2);
  linked.untag("best");
  CHECK(linked.prune({.keep_last = 0}) == Ids{1});
  linked.compact();
  CHECK(is_whole_at(scratch / "one", 2));
  CHECK(holds(store.snapshot("best"), blobs_at(1)));
  CHECK(store.verify().ok());
}

TEST_CASE("prune keeps what is linked, wherever that has been moved, and what is open") {
  const Scratch scratch;
  const Store store = open_to_append(scratch / "run");
  for (const std::int64_t step : {1, 2, 3, 4}) {
    save_and_link(store, step, scratch / std::to_string(step));
  }
  fs::rename(scratch / "1", scratch / "moved");
  std::optional<Snapshot> opened = store.snapshot(3);
  for (const char* name : {"2", "3", "4"}) {
    fs::remove_all(scratch / name);
  }
  CHECK(store.prune({.keep_linked = true}) == Ids{2});
  opened.reset();
  const PruneOptions head_too{.branch = "main", .keep_linked = true, .prune_head = true};
  CHECK(store.prune(head_too) == Ids{3, 4});
  CHECK(store.snapshot().info().id == 1);
  fs::remove_all(scratch / "moved");
  CHECK(store.prune(head_too) == Ids{1});
  CHECK(store.branches().empty());
  CHECK(files_in(scratch / "run/segments").empty());
  CHECK(trouble_carrying_on(scratch / "run").empty());
}

TEST_CASE("a link replaces a file or another linked store, and nothing else") {
  const Scratch scratch;
  const Store store = open_to_append(scratch / "run");
  overwrite_file(scratch / "last", random_bytes(10, 1));
  save_and_link(store, 1, scratch / "last");
  CHECK(
      fails(ErrorCode::Conflict, "other things", [&] { store.snapshot().link_to(store.path()); }));
  save_and_link(store, 2, scratch / "last");
  CHECK(is_whole_at(scratch / "last", 2));
  const Snapshot linked = Store::open(scratch / "last").snapshot();
  for (const fs::path& folder : {scratch.path(), scratch / "run"}) {
    CHECK(fails(ErrorCode::Conflict, "other things", [&] { linked.link_to(folder); }));
  }
  CHECK(names_in(scratch.path()) == std::vector<fs::path>{"last", "run"});
}

TEST_CASE("a link that fails or is killed at any call leaves the old store or the new") {
  const bool is_killed = GENERATE(false, true);
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch / "run");
  const Snapshot old = store.snapshot(save_step(store, 1));
  const Snapshot next = store.snapshot(save_step(store, 2));
  const Shared<int> calls;
  for (int nth = 1; nth == 1 || *calls >= nth - 1; ++nth) {
    INFO("at call " << nth);
    old.link_to(scratch / "last");
    REQUIRE(names_in(scratch.path()) == std::vector<fs::path>{"last", "run"});
    *calls = 0;
    Child child([&] {
      const InterceptingFileSystem kernel([&](Call) {
        if (++*calls == nth && is_killed) {
          ::_exit(2);
        }
        return *calls == nth ? EIO : 0;
      });
      if (error_of([&] { next.link_to(scratch / "last"); })) {
        ::_exit(1);
      }
    });
    const bool has_succeeded = child.succeeds();
    REQUIRE(
        (is_whole_at(scratch / "last", 2) || (!has_succeeded && is_whole_at(scratch / "last", 1))));
  }
}

}  // namespace
}  // namespace ckptdb::test
