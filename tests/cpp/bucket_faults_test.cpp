// A store in a bucket whose requests fail, and whose writers overtake one another.

#include <atomic>

#include "support/bucket_life.hpp"
#include "support/catch.hpp"

namespace ckptdb::test {
namespace {

struct BucketStep {
  std::string name;
  std::function<void(const Store&)> run;
};

void save_in_parts(const Store& store, std::int64_t step) {
  const Blobs blobs = blobs_at(step);
  Dict outline;
  std::vector<TensorPart> parts;
  for (const auto& [name, bytes] : blobs) {
    outline.push_back({name, TensorInfo{.name = name, .shape = {bytes.size()}}});
    parts.push_back({name, {0}, tensor_over(bytes)});
  }
  JointCommit commit = store.begin_commit({.step = step});
  const Bytes receipt = store.write_part(commit.ticket(), parts);
  commit.publish(outline, {&receipt, 1});
}

std::vector<BucketStep> bucket_steps(const Store& folder) {
  return {
      {"push", [=](const Store& store) { folder.push_to(store, {.threads = 1}); }},
      {"save", [](const Store& store) { save_step(store, 3, {.tag = "early"}); }},
      {"edit", [](const Store& store) { edit_to_step(store, 4); }},
      {"save in the background",
       [](const Store& store) {
         (void)store.save_async(state_of(blobs_at(5)), {.step = 5}).get();
       }},
      {"save in parts", [](const Store& store) { save_in_parts(store, 6); }},
      {"branch", [](const Store& store) { store.branch("side", 4, true); }},
      {"compact", [](const Store& store) { store.compact(); }},
      {"prune", [](const Store& store) { store.prune(kPruneAtOnce); }},
      {"push what was deleted", [=](const Store& store) { folder.push_to(store, {.threads = 1}); }},
  };
}

Store folder_with_two_saves(const Scratch& scratch) {
  Store folder = open_to_append(scratch.path());
  save_step(folder, 1);
  save_step(folder, 2);
  return folder;
}

TEST_CASE("whichever request fails, and however, a change is whole or absent") {
  const std::string fault = GENERATE("refused", "reply lost", "arrives late", "all from then on");
  const Scratch scratch{Scratch::kInMemory};
  MemoryBucket bucket;
  for (const BucketStep& step : bucket_steps(folder_with_two_saves(scratch))) {
    const MemoryBucket::Objects start = bucket.objects();
    const std::string before = observe(bucket);
    step.run(bucket.open());
    const MemoryBucket::Objects end = bucket.objects();
    const std::string after = observe(bucket);

    std::atomic<int> count = 0;
    for (int nth = 1; count >= nth - 1; ++nth) {
      INFO(step.name << ": request " << nth << ": " << fault);
      bucket.set_objects(start);
      count = 0;
      std::function<void()> late = [] {};
      const auto error = error_of([&] {
        step.run(bucket.open([&](const Request& request) {
          const int number = ++count;
          const bool fails_now = fault == "all from then on" ? number >= nth : number == nth;
          if (!fails_now || fault == "reply lost") {
            request.perform();
          }
          if (fails_now && fault == "arrives late") {
            late = request.perform;
          }
          if (fails_now) {
            fail_request();
          }
        }));
      });
      REQUIRE((!error || error->code() == ErrorCode::Storage));
      std::string seen = observe(bucket);
      REQUIRE((seen == after || (error && seen == before)));

      // Another writer tidies up before the request that was held up arrives.
      const Store other = bucket.open();
      other.prune({.grace = std::chrono::seconds(0)});
      late();
      const std::string later = observe(bucket);
      REQUIRE((later == seen || later == after));
      REQUIRE(bucket.objects("log/").size() ==
              bucket.objects("log/0").size() + bucket.objects("log/store").size());
      REQUIRE(holds(other.snapshot(save_step(other, 9).id), blobs_at(9)));
    }
    bucket.set_objects(end);
  }
}

TEST_CASE("a save and a prune at any request of a change take nothing that the change needs") {
  const Scratch scratch{Scratch::kInMemory};
  MemoryBucket bucket;
  for (const BucketStep& step : bucket_steps(folder_with_two_saves(scratch))) {
    const MemoryBucket::Objects start = bucket.objects();
    std::atomic<int> count = 0;
    for (int nth = 1; !start.empty() && count >= nth - 1; ++nth) {
      INFO(step.name << ": before request " << nth);
      bucket.set_objects(start);
      const Store rival = bucket.open();
      count = 0;
      SnapshotId rivals = 0;
      const auto error = error_of([&] {
        step.run(bucket.open([&](const Request& request) {
          if (++count == nth) {
            rivals = save_step(rival, 20, {.tag = "rival", .full = true}).id;
            rival.prune(kPruneAtOnce);
          }
          request.perform();
        }));
      });
      // An edit cannot follow another commit, and nothing can branch from a removed snapshot. A
      // compaction gives up if what it was about to share is deleted first.
      INFO((error ? error->what() : ""));
      REQUIRE((!error || step.name == "edit" || step.name == "branch" ||
               (step.name == "compact" && error->code() == ErrorCode::Conflict)));
      rival.prune({.grace = std::chrono::seconds(0)});
      REQUIRE(rival.verify().ok());
      REQUIRE((rivals == 0 || holds(rival.snapshot("rival"), blobs_at(20))));
      REQUIRE(observe(bucket).find("WRONG") == std::string::npos);
    }
    bucket.set_objects(start);
    step.run(bucket.open());
  }
}

TEST_CASE("a commit whose lease has lapsed is refused once clean-up has taken its pages") {
  MemoryBucket bucket;
  const Store rival = bucket.open();
  save_step(rival, 1);
  const bool is_deletion_held_up = GENERATE(false, true);
  std::vector<std::function<void()>> deletions;
  const Store cleaner = bucket.open([&](const Request& request) {
    const bool is_held = is_deletion_held_up && request.verb == Verb::Remove;
    is_held ? deletions.push_back(request.perform) : request.perform();
  });
  bool has_struck = false;
  const Store slow = bucket.open([&](const Request& request) {
    if (request.name.starts_with("snapshots/") && request.verb == Verb::Upload &&
        !std::exchange(has_struck, true)) {
      bucket.erase(bucket.objects("leases/").begin()->first);
      cleaner.prune(kPruneAtOnce);
    }
    request.perform();
  });
  CHECK(fails(ErrorCode::Conflict, "nothing was committed", [&] { save_step(slow, 2); }));
  CHECK(observe(bucket) == "1=1 main:1 ");
}

TEST_CASE("a writer that stalls until its record's number is free again has not committed") {
  MemoryBucket bucket;
  const Store rival = bucket.open();
  const int changes = GENERATE(40, 300);
  save_step(rival, 1);
  bool has_stalled = false;
  const Store slow = bucket.open([&](const Request& request) {
    if (request.name.starts_with("log/0") && request.verb == Verb::Create &&
        !std::exchange(has_stalled, true)) {
      for (int change = 0; change < changes; ++change) {
        rival.annotate(1, {{"change", std::int64_t{change}}});
      }
      REQUIRE(bucket.objects(request.name).empty());
    }
    request.perform();
  });
  const auto error = error_of([&] { save_step(slow, 2); });
  CHECK(error.has_value() == (changes == 300));
  CHECK(observe(bucket) == (error ? "1=1 main:1 " : "1=1 2=2 main:2 "));
  CHECK(bucket.objects("log/").size() < 20);
}

/// A writer's record that stalls until the writer has lost, and the winner's has been deleted.
struct LateRecord {
  LateRecord() {
    bucket.has_etags = GENERATE(true, false);
    save_step(rival, 1);
  }

  /// The record arrives just before the read of its number.
  void serve(const Request& request) {
    if (request.verb == Verb::Read && request.name == held.name && held.perform) {
      for (int change = 0; change < 20; ++change) {
        rival.annotate(1, {{"change", std::int64_t{change}}});
      }
      REQUIRE(bucket.objects(held.name).empty());
      std::exchange(held.perform, nullptr)();
    }
    if (request.verb == Verb::Create && request.name.starts_with("log/0") && held.name.empty()) {
      held = request;
      rival.tag("winner", 1);
      fail_request();
    }
    request.perform();
  }

  MemoryBucket bucket;
  Store rival = bucket.open();
  Request held{};
};

TEST_CASE_METHOD(LateRecord, "a reader does not take a loser's record for the one that it listed") {
  // The loser's record is shorter than the winner's, as long, or longer.
  const std::string tag = GENERATE("lost", "loser1", "the-loser-with-a-long-name");
  const Store reader = bucket.open([&](const Request& request) { serve(request); });
  const Store loser = bucket.open(
      [&](const Request& request) { held.name.empty() ? serve(request) : fail_request(); });
  REQUIRE(error_of([&] { loser.tag(tag, 1); }));
  CHECK(reader.snapshots().at(0).tags == std::vector<std::string>{"winner"});
  CHECK(!held.perform);
}

TEST_CASE_METHOD(LateRecord, "a writer does not take its own late record for a sign that it won") {
  const std::string tag = GENERATE("lost", "loser1", "the-loser-with-a-long-name");
  bucket.open([&](const Request& request) { serve(request); }).tag(tag, 1);
  CHECK(rival.snapshots().at(0).tags == std::vector<std::string>{tag, "winner"});
  CHECK(!held.perform);
}

TEST_CASE("a catalog that a push replaces after its size was taken is read whole") {
  const Scratch scratch{Scratch::kInMemory};
  const Store folder = folder_with_two_saves(scratch);
  MemoryBucket bucket;
  MemoryBucket::Objects objects;
  const auto upload = [&] {
    for (const fs::path& file : files_in(scratch.path())) {
      objects[file.lexically_relative(scratch.path())] =
          std::make_shared<const Bytes>(read_file(file));
    }
  };
  upload();
  bucket.set_objects(objects);
  folder.tag("the-newest-snapshot", 2);
  upload();
  const Store reader =
      Store::open(MemoryBucket::kUrl, bucket.options(Mode::Read, [&](const Request& request) {
        if (request.verb == Verb::Read && !objects.empty()) {
          REQUIRE(objects.at(request.name)->size() > bucket.bytes("catalog"));
          bucket.set_objects(std::exchange(objects, {}));
        }
        request.perform();
      }));
  CHECK(reader.snapshot("the-newest-snapshot").info().id == 2);
}

TEST_CASE("a deletion that arrives after its segment has been pushed again does no harm") {
  const Scratch scratch{Scratch::kInMemory};
  const Store folder = open_to_append(scratch.path());
  save_step(folder, 1);
  save_step(folder, 2, {.full = true});
  MemoryBucket bucket;
  std::vector<std::function<void()>> deletions;
  const Store store = bucket.open([&](const Request& request) {
    request.perform();
    if (request.verb == Verb::Remove) {
      deletions.push_back(request.perform);
    }
  });
  folder.push_to(store);
  store.prune(kPruneAtOnce);
  CHECK(folder.push_to(store).snapshots == std::vector<SnapshotId>{1});
  std::ranges::for_each(deletions, [](const auto& again) { again(); });
  CHECK(observe(bucket) == "1=1 2=2 main:2 ");

  store.prune(kPruneAtOnce);
  CHECK(bucket.objects("segments/").size() == 1);
}

TEST_CASE("a claim on a branch survives the loss of a reply, and not another writer's commit") {
  MemoryBucket bucket;
  bool is_down = false;
  bool goes_down = false;
  const Store store = bucket.open([&](const Request& request) {
    if (!is_down) {
      request.perform();
    }
    is_down =
        is_down || (goes_down && request.name.starts_with("log/0") && request.verb == Verb::Create);
    if (is_down) {
      fail_request();
    }
  });
  BranchLock claim = store.lock_branch("main");
  goes_down = true;
  CHECK(error_of([&] { save_step(store, 1); }));
  goes_down = is_down = false;
  CHECK(save_step(store, 2).id == 2);

  save_step(bucket.open(), 3);
  CHECK(fails(ErrorCode::Conflict, "another job", [&] { save_step(store, 4); }));
  CHECK(fails(ErrorCode::Conflict, "another job", [&] { store.branch("main", 1, true); }));
  CHECK(save_step(store, 4, {.branch = "other"}).id == 4);
  claim = store.lock_branch("main");
  CHECK(save_step(store, 5).id == 5);
}

}  // namespace
}  // namespace ckptdb::test
