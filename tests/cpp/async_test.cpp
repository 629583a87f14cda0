// Asynchronous saves: staging under any budget, order, failures and exit.

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <random>
#include <thread>

#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/inside.hpp"
#include "support/intercepting_file_system.hpp"
#include "support/scenario.hpp"

namespace ckptdb::test {
namespace {

/// Until release(), no save can finish. It holds them where they have no lock.
class HeldWriters {
 public:
  void release() { is_held_ = false; }

 private:
  std::atomic<bool> is_held_ = true;
  InterceptingFileSystem intercepted_{[this](Call call) {
    while (call == Call::SyncFile && is_held_) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return 0;
  }};
};

TEST_CASE("each save has the values of its call, under any budget") {
  const auto budget =
      GENERATE(as<std::optional<std::uint64_t>>{}, std::nullopt, 0, 8 * kPage, 40 * kPage);
  const Scratch scratch(Scratch::kInMemory);
  const Store store =
      Store::open(scratch.path(), {.mode = Mode::Append, .threads = 2, .staging_budget = budget});
  std::mt19937_64 random(1);
  Blobs blobs{{"big", random_bytes(70 * kPage + 5, 1)},
              {"small", random_bytes(100, 2)},
              {"zero", Bytes(kPage)}};
  std::vector<std::pair<PendingSave, Blobs>> saves;
  for (std::int64_t step = 1; step <= 5; ++step) {
    for (auto& [name, bytes] : blobs) {
      const std::uint64_t start = random() % bytes.size();
      const std::uint64_t size = std::min(bytes.size() - start, step % 2 == 0 ? 20 * kPage : 9);
      std::ranges::copy(random_bytes(size, random()), &bytes[start]);
    }
    saves.emplace_back(store.save_async(state_of(blobs), {.step = step}), blobs);
  }
  std::ranges::fill(blobs["big"], std::byte{0});
  for (const auto& [pending, expected] : saves) {
    const SnapshotInfo info = pending.get();
    CHECK((pending.is_done() && info.step == static_cast<std::int64_t>(info.id)));
    CHECK(holds(store.snapshot(info), expected));
  }
  CHECK(saves.back().first.get().bytes_written < kPage);
}

TEST_CASE("a page that was not copied is read back if the save before it changed that page") {
  const Scratch scratch(Scratch::kInMemory);
  // Room for the changes and for three runs of pages that may be due for scrubbing.
  const Store store =
      Store::open(scratch.path(), {.mode = Mode::Append, .staging_budget = 96 * kPage});
  const Blobs first{{"w", random_bytes(128 * kPage, 1)}};
  store.save(state_of(first));
  Blobs second = first;
  std::ranges::copy(random_bytes(kPage + 1, 2), second["w"].begin());
  HeldWriters held;
  // Neither could return if it had to copy the whole state.
  const PendingSave changed = store.save_async(state_of(second));
  const PendingSave changed_back = store.save_async(state_of(first));
  CHECK(!changed.is_done());
  held.release();
  CHECK(holds(store.snapshot(changed_back.get()), first));
  CHECK(holds(store.snapshot(changed.get()), second));
}

TEST_CASE("a page that is known to be damaged is copied") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Blobs blobs{{"w", random_bytes(3 * kPage, 1)}};
  store.save(state_of(blobs));
  damage(scratch.path(), pages_in(scratch.path(), 1)[1].layers[0].extent);
  CHECK(!store.verify().ok());
  CHECK(holds(store.snapshot(store.save_async(state_of(blobs)).get()), blobs));
}

TEST_CASE("stable memory is not copied") {
  const Scratch scratch;
  const Store store = Store::open(scratch.path(), {.mode = Mode::Append, .staging_budget = 0});
  const Blobs blobs{{"w", random_bytes(3 * kPage, 1)}};
  Tensor tensor = tensor_over(blobs.at("w"));
  std::get<Memory>(tensor.data).stable = true;
  HeldWriters held;
  const PendingSave pending = store.save_async(Dict{{"w", tensor}});
  held.release();
  CHECK(holds(store.snapshot(pending.get()), blobs));
}

TEST_CASE("a failure at any call is reported once, and the next save works") {
  const auto budget = GENERATE(as<std::optional<std::uint64_t>>{}, std::nullopt, 0);
  const Scratch scratch(Scratch::kInMemory);
  const Store store =
      Store::open(scratch.path(), {.mode = Mode::Append, .threads = 1, .staging_budget = budget});
  save_step(store, 1);
  std::atomic<std::size_t> calls = 0;
  // Until there is a run with too few calls for the fault to strike.
  for (std::size_t nth = 1; calls >= nth - 1; ++nth) {
    std::optional<Error> error;
    {
      calls = 0;
      const InterceptingFileSystem kernel([&](Call /*call*/) { return ++calls == nth ? EIO : 0; });
      error = error_of([&] {
        store.save_async(state_of(blobs_at(2)));
        store.flush();
      });
      store.flush();  // A save that was abandoned may still be closing its files.
    }
    REQUIRE(holds(store.snapshot(), blobs_at(error ? 1 : 2)));
    save_step(store, 1, {.full = true});
    store.prune({.keep_last = 1});
  }
  CHECK(calls > 20);
  CHECK(garbage_in(scratch.path()).empty());
}

TEST_CASE("a failure goes to whoever asks first") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const PendingSave seen = store.save_async(1, {.parent = "missing"});
  CHECK(fails(ErrorCode::NotFound, "missing", [&] { seen.get(); }));
  store.save_async(1, {.parent = "lost"});
  CHECK(fails(ErrorCode::NotFound, "lost", [&] { store.save(2); }));
  CHECK(fails(ErrorCode::InvalidArgument, "number", [&] { store.save_async(1, {.tag = "5"}); }));
  CHECK(store.save(2).id == 1);
}

TEST_CASE("a save that its caller gives up commits nothing") {
  const Scratch scratch;
  const Store store = Store::open(
      scratch.path(), {.mode = Mode::Append, .staging_budget = GENERATE(0U, 1U << 30U)});
  const auto refuse = [] { throw Error(ErrorCode::Conflict, "refused"); };
  CHECK(fails(ErrorCode::Conflict, "refused",
              [&] { store.save_async(state_of(blobs_at(1)), {}, {refuse}); }));
  CHECK(store.save(1).id == 1);
  CHECK(garbage_in(scratch.path()).empty());
}

TEST_CASE("threads share a store's saves, and its last copy waits for them") {
  const Scratch scratch(Scratch::kInMemory);
  {
    const Store store = open_to_append(scratch.path());
    std::vector<std::jthread> callers;
    for (std::int64_t caller = 0; caller < 3; ++caller) {
      callers.emplace_back([&store, caller] {
        for (std::int64_t step = 5 * caller; step < 5 * caller + 5; ++step) {
          store.save_async(state_of(blobs_at(step)), {.step = step});
        }
      });
    }
  }
  const Store store = Store::open(scratch.path());
  REQUIRE(store.snapshots().size() == 15);
  for (const SnapshotInfo& info : store.snapshots()) {
    CHECK(holds(store.snapshot(info), blobs_at(info.step.value_or(0))));
  }
}

TEST_CASE("no change overtakes an earlier save") {
  using Change = std::function<bool(const Store&, const Transaction&)>;
  const Change follows_the_save = GENERATE(
      as<Change>{},
      [](const Store& /*store*/, const Transaction& edit) {
        return fails(ErrorCode::Conflict, "moved to snapshot 3", [&] { edit.commit(); });
      },
      [](const Store& store, const Transaction& /*edit*/) {
        return store.prune({.keep_last = 1}).size() == 2;
      },
      [](const Store& store, const Transaction& /*edit*/) {
        return !error_of([&] { store.delete_snapshot(2); });
      },
      [](const Store& store, const Transaction& /*edit*/) { return store.save(4).id == 4; });
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  save_step(store, 1);
  save_step(store, 2);
  const Transaction edit = store.edit();
  const std::thread::id caller = std::this_thread::get_id();
  const InterceptingFileSystem slow([&](Call call) {
    if (call == Call::SyncFile && std::this_thread::get_id() != caller) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    return 0;
  });
  const PendingSave earlier = store.save_async(state_of(blobs_at(3)), {.parent = 2});
  CHECK(follows_the_save(store, edit));
  CHECK(earlier.get().id == 3);
}

TEST_CASE("a callback may make changes of its own") {
  const Scratch scratch;
  const Store store = Store::open(scratch.path(), {.mode = Mode::Append, .saves_in_flight = 1});
  const Progress save_too = [&](std::uint64_t /*done*/, std::uint64_t /*total*/) {
    store.save_async(state_of(blobs_at(1)), {.step = 1}).get();
    store.tag("inner");
    store.flush();
  };
  const SaveOptions options{.step = 2, .progress = save_too};
  const SnapshotInfo outer = GENERATE(false, true)
                                 ? store.save(state_of(blobs_at(2)), options)
                                 : store.save_async(state_of(blobs_at(2)), options).get();
  CHECK(holds(store.snapshot(outer), blobs_at(2)));
  CHECK(holds(store.snapshot("inner"), blobs_at(1)));
}

TEST_CASE("exit finishes a pending save, and fails if that does") {
  const bool is_healthy = GENERATE(true, false);
  const Scratch scratch;
  (void)std::fflush(nullptr);
  Child child([&] {
    // Runs after the library's handler, which is registered later, and spares the test's own.
    (void)std::atexit([] { ::_exit(0); });
    const Store store = open_to_append(scratch.path());
    store.save_async(state_of(blobs_at(1)),
                     {.parent = is_healthy ? std::nullopt : std::optional<Ref>("missing")});
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): exit beside a thread is the subject.
  });
  CHECK(child.succeeds() == is_healthy);
  CHECK(Store::open(scratch.path()).snapshots().size() == (is_healthy ? 1 : 0));
}

}  // namespace
}  // namespace ckptdb::test
