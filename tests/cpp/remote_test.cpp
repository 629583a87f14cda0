// Push and pull, against a folder.

#include "support/catch.hpp"
#include "support/folder_bucket.hpp"
#include "support/fragile_disk.hpp"
#include "support/intercepting_file_system.hpp"
#include "support/scenario.hpp"

namespace ckptdb::test {
namespace {

using Pushed = std::vector<SnapshotId>;

struct Mirrors {
  Mirrors() {
    save_step(here, 1, {.tag = "first"});
    save_step(here, 2);
    save_step(here, 3, {.branch = "side"});
  }

  /// For the next call. It fails at that move, if it gets so far.
  FolderBucket& bucket(int failing_move = 0) {
    last.emplace(remote);
    last->before_move = [=](const Bucket::Move&) mutable {
      if (--failing_move == 0) {
        throw Error(ErrorCode::Storage, "cut off");
      }
    };
    return *last;
  }

  /// What somebody who pulls now gets.
  std::string published() {
    fs::remove_all(scratch / "fresh");
    const auto error = error_of([&] { open_to_append(scratch / "fresh").pull(bucket()); });
    return error && error->code() != ErrorCode::NotFound ? error->what()
                                                         : observe(scratch / "fresh");
  }

  Scratch scratch{Scratch::kInMemory};
  fs::path remote = scratch / "bucket";
  Store here = open_to_append(scratch / "here", 1);
  Store there = open_to_append(scratch / "there", 1);
  std::optional<FolderBucket> last;
};

TEST_CASE_METHOD(Mirrors, "a history arrives whole, and then only its changes move") {
  CHECK(here.push(bucket()) == Pushed{1, 2, 3});
  CHECK(there.pull(bucket()) == Pushed{1, 2, 3});
  CHECK(there.snapshots() == here.snapshots());

  const std::uint64_t before = bytes_in(here.path() / "segments");
  save_step(here, 4);
  here.tag("first", 2);
  here.annotate(1, {{"loss", 0.5}});
  const std::uint64_t added = bytes_in(here.path() / "segments") - before;
  CHECK(here.push(bucket()) == Pushed{4});
  CHECK(last->segment_bytes_moved == added);
  CHECK(there.pull(bucket()) == Pushed{4});
  CHECK(last->segment_bytes_moved == added);
  CHECK(observe(there.path()) == observe(here.path()));
  CHECK(observe(remote) == observe(here.path()));
  CHECK(here.push(bucket()).empty());
  CHECK(there.pull(bucket()).empty());
  CHECK(trouble_carrying_on(there.path()).empty());
}

TEST_CASE_METHOD(Mirrors, "chosen snapshots move alone, and the others can follow") {
  const std::vector<Ref> side{"side"};
  const std::vector<Ref> first{"first"};
  CHECK(here.push(bucket(), side) == Pushed{3});
  CHECK(fails(ErrorCode::NotFound, "first", [&] { there.pull(bucket(), first); }));
  CHECK(here.push(bucket()) == Pushed{1, 2});
  CHECK(there.pull(bucket(), first) == Pushed{1});
  CHECK(holds(there.snapshot(), blobs_at(1)));
  CHECK(there.pull(bucket()) == Pushed{2, 3});
  CHECK(observe(there.path()) == observe(here.path()));
}

TEST_CASE_METHOD(Mirrors, "a run goes on elsewhere and comes back, through prunes and compaction") {
  here.push(bucket());
  there.pull(bucket());
  for (std::int64_t step = 4; step <= 9; ++step) {
    const Store& trainer = step % 3 == 0 ? here : there;
    trainer.pull(bucket(), std::vector<Ref>{"main"});
    save_step(trainer, step);
    trainer.prune({.keep_last = 1});
    trainer.compact();
    CHECK(trainer.push(bucket()) == Pushed{static_cast<SnapshotId>(step)});
  }
  there.pull(bucket());
  CHECK(there.snapshots().size() == 9);
  CHECK(observe(there.path()) == published());
  CHECK(holds(there.snapshot(), blobs_at(9)));
  CHECK(trouble_carrying_on(there.path()).empty());
}

TEST_CASE_METHOD(Mirrors, "histories that have diverged are refused, and stay as they are") {
  here.push(bucket());
  const std::string how = GENERATE("unrelated", "one id for two", "the evidence pruned");
  INFO(how);
  if (how != "unrelated") {
    there.pull(bucket());
    save_step(here, 4);
  }
  save_step(there, 5);
  if (how == "the evidence pruned") {
    save_step(there, 6);
    there.prune({.keep_last = 1});
  }
  here.push(bucket());
  const std::string before = observe(there.path());
  CHECK(fails(ErrorCode::Conflict, "diverged", [&] { there.push(bucket()); }));
  CHECK(fails(ErrorCode::Conflict, "diverged", [&] { there.pull(bucket()); }));
  CHECK(published() == observe(here.path()));
  CHECK(observe(there.path()) == before);
}

TEST_CASE_METHOD(Mirrors, "a tag follows whoever has moved it, forwards or back") {
  const auto tagged = [](const Store& store) { return store.snapshot("first").info().id; };
  here.push(bucket());
  there.pull(bucket());
  for (const SnapshotId id : {3U, 1U, 2U, 1U}) {
    const Store& mover = id == 1 ? there : here;
    const Store& other = id == 1 ? here : there;
    mover.tag("first", id);
    mover.pull(bucket());
    CHECK(tagged(mover) == id);
    mover.push(bucket());
    other.push(bucket());
    other.pull(bucket());
    CHECK(tagged(other) == id);
  }
  here.tag("first", 3);
  there.tag("first", 2);
  here.push(bucket());
  there.push(bucket());
  there.pull(bucket());
  CHECK(tagged(there) == 3);
}

TEST_CASE_METHOD(Mirrors, "a push that stops at any file shows nothing new, and carries on") {
  const bool is_first = GENERATE(true, false);
  if (!is_first) {
    here.push(bucket(), std::vector<Ref>{1});
  }
  copy_store(remote, scratch / "start");
  const std::string before = published();
  std::uint64_t least_left = UINT64_MAX;
  int whole = 0;
  for (int nth = 1; error_of([&] { here.push(bucket(nth)); }); ++nth) {
    // The last move of all reads the new catalog back.
    REQUIRE(whole == 0);
    whole += published() == observe(here.path()) ? 1 : 0;
    REQUIRE((whole == 1 || published() == before));
    here.push(bucket());
    least_left = std::min(least_left, last->segment_bytes_moved);
    REQUIRE(published() == observe(here.path()));
    copy_store(scratch / "start", remote);
  }
  CHECK(least_left == 0);
}

TEST_CASE_METHOD(Mirrors, "a push that another overtakes at any file leaves that one whole") {
  const Store rival = open_to_append(scratch / "rival");
  save_step(rival, 7);
  int overtaken = 0;
  for (int nth = 1, moves = 1; moves >= nth - 1; ++nth) {
    fs::remove_all(remote);
    bool has_won = false;
    moves = 0;
    FolderBucket ours(remote);
    ours.before_move = [&](const Bucket::Move& file) {
      // This bucket does not override put_if(), so only the catalog's own upload is left to race.
      if (++moves == nth && file.local.filename() != "catalog.new") {
        has_won = !error_of([&] { rival.push(bucket()); });
      }
    };
    const auto refusal = error_of([&] { here.push(ours); });
    INFO("at move " << nth);
    REQUIRE(has_won == refusal.has_value());
    REQUIRE(published() == observe((has_won ? rival : here).path()));
    overtaken += has_won ? 1 : 0;
  }
  CHECK(overtaken > 5);
}

TEST_CASE_METHOD(Mirrors, "a rollback travels, and a side that has not seen it does not undo it") {
  here.push(bucket());
  there.pull(bucket());
  here.branch("main", 1, true);
  here.pull(bucket());
  CHECK(here.branches().at("main") == 1);
  CHECK(here.push(bucket()).empty());
  there.push(bucket());
  there.pull(bucket());
  CHECK(there.branches().at("main") == 1);
  CHECK(published() == observe(here.path()));

  save_step(here, 4);
  here.push(bucket());
  there.pull(bucket());
  save_step(there, 5);
  there.push(bucket());
  here.branch("main", 1, true);
  CHECK(fails(ErrorCode::Conflict, "diverged", [&] { here.push(bucket()); }));
}

TEST_CASE_METHOD(Mirrors, "a pull that stops at any file shows nothing, and keeps what it has") {
  here.push(bucket());
  for (int nth = 1;; ++nth) {
    const Store fresh = open_to_append(scratch / std::to_string(nth));
    if (!error_of([&] { fresh.pull(bucket(nth)); })) {
      break;
    }
    const std::uint64_t fetched = last->segment_bytes_moved;
    REQUIRE(fresh.snapshots().empty());
    fresh.pull(bucket());
    CHECK(fetched + last->segment_bytes_moved == bytes_in(remote / "segments"));
    REQUIRE(observe(fresh.path()) == observe(here.path()));
  }
}

TEST_CASE_METHOD(Mirrors, "a save and a prune in the middle of a push harms nothing") {
  here.untag("first");
  const std::string before = observe(here.path());
  bucket().before_move = [&](const Bucket::Move&) {
    save_step(here, 4);
    here.prune({.keep_last = 1});
  };
  here.push(*last);
  CHECK(published() == before);
}

TEST_CASE_METHOD(Mirrors, "damage does not travel") {
  here.push(bucket());
  for (const fs::path& file : files_in(remote)) {
    INFO(file);
    const std::uint64_t at = fs::file_size(file) - 20;
    flip_bit(file, at);
    CHECK(fails(ErrorCode::Corruption, "is damaged", [&] { there.pull(bucket()); }));
    CHECK(there.snapshots().empty());
    flip_bit(file, at);
    fs::remove_all(there.path() / "incoming");
  }
  fs::remove_all(remote);
  const fs::path segment = files_in(here.path() / "segments").at(0);
  flip_bit(segment, fs::file_size(segment) - 20);
  CHECK(fails(ErrorCode::Corruption, "ckptdb verify", [&] { here.push(bucket()); }));
  CHECK(!fs::exists(remote));
}

TEST_CASE_METHOD(Mirrors, "a pull replaces what verify has found damaged") {
  here.push(bucket());
  for (const fs::path& segment : files_in(here.path() / "segments")) {
    flip_bit(segment, fs::file_size(segment) / 2);
  }
  REQUIRE(!here.verify().ok());
  here.push(bucket());
  here.pull(bucket());
  CHECK(here.verify().ok());
  here.pull(bucket());
  CHECK(last->segment_bytes_moved == 0);
}

TEST_CASE_METHOD(Mirrors,
                 "only an empty place or a bucket takes a push, and only a bucket gives a pull") {
  fs::create_directory(remote);
  overwrite_file(remote / "notes.txt", {});
  CHECK(fails(ErrorCode::InvalidArgument, "notes.txt", [&] { here.push(bucket()); }));
  CHECK(fails(ErrorCode::NotFound, "nothing has been pushed", [&] { there.pull(bucket()); }));
  remote = there.path();
  CHECK(fails(ErrorCode::InvalidArgument, "ckptdb copy", [&] { here.push(bucket()); }));
  CHECK(fails(ErrorCode::InvalidArgument, "ckptdb copy", [&] { here.pull(bucket()); }));
}

TEST_CASE_METHOD(Mirrors, "damage that the bucket has too does not stop a pull") {
  here.push(bucket());
  there.pull(bucket());
  for (const fs::path& segment : files_in(there.path() / "segments")) {
    flip_bit(segment, fs::file_size(segment) / 2);
    flip_bit(remote / "segments" / segment.filename(), fs::file_size(segment) / 2);
  }
  REQUIRE(!there.verify().ok());
  save_step(here, 4);
  here.push(bucket());
  CHECK(there.pull(bucket()) == Pushed{4});
}

TEST_CASE_METHOD(Mirrors, "a pull whose Nth call fails leaves the old or the new state") {
  here.push(bucket());
  there.pull(bucket(), std::vector<Ref>{1});
  const std::string before = observe(there.path());
  const fs::path trial = scratch / "trial";
  bool has_struck = true;
  for (int nth = 1; has_struck; ++nth) {
    copy_store(there.path(), trial);
    {
      const Store store = open_to_append(trial, 1);
      int calls = 0;
      const InterceptingFileSystem kernel([&](Call) { return ++calls == nth ? EIO : 0; });
      (void)error_of([&] { store.pull(bucket()); });
      has_struck = calls >= nth;
    }
    INFO("at call " << nth);
    REQUIRE((observe(trial) == before || observe(trial) == observe(here.path())));
    open_to_append(trial).pull(bucket());
    REQUIRE(observe(trial) == observe(here.path()));
    REQUIRE(trouble_carrying_on(trial).empty());
  }
}

TEST_CASE_METHOD(Mirrors, "a power cut in a pull leaves the old or the new state") {
  here.push(bucket());
  fs::create_directory(scratch / "disk");
  std::mt19937_64 random(1);
  std::vector<DiskImage> during;
  std::vector<DiskImage> after;
  {
    FragileDisk disk(scratch / "disk");
    const Store store = open_to_append(scratch / "disk/store", 1);
    disk.on_change = [&] { std::ranges::move(disk.cut_power(random, 1), back_inserter(during)); };
    store.pull(bucket());
    after = disk.cut_power(random, 4);
  }
  const fs::path store = scratch / "cut/store";
  for (const DiskImage& image : after) {
    write_image(image, store.parent_path());
    REQUIRE(observe(store) == observe(here.path()));
  }
  for (const DiskImage& image : during) {
    write_image(image, store.parent_path());
    REQUIRE((observe(store).empty() || observe(store) == observe(here.path())));
    open_to_append(store).pull(bucket());
    REQUIRE(observe(store) == observe(here.path()));
  }
}

}  // namespace
}  // namespace ckptdb::test
