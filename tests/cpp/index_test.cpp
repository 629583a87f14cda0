// The index: no damage to it misleads or crashes, and a lookup reads little of it and takes no
// lock.

#include <fmt/format.h>

#include <random>

#include "history/index_file.hpp"
#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/intercepting_file_system.hpp"
#include "support/read_counter.hpp"
#include "support/scenario.hpp"

namespace ckptdb::test {
namespace {

using engine::IndexFile;

TEST_CASE("a bit flipped in any byte of the index changes no answer") {
  const Scratch scratch(Scratch::kInMemory);
  const fs::path path = scratch / "store";
  const Store store = open_to_append(path, 1);
  // Its tree has a branch page, leaves and a value with pages of its own. The rest is the journal.
  for (int step = 1; step <= 4; ++step) {
    const auto size = std::size_t{step == 1 ? 2100U : 1400U};
    store.save(step,
               {.properties = {{"text", std::string(size, 'x')}}, .tag = fmt::format("t{}", step)});
  }
  repair(path);
  store.save(5, {.tag = "t1", .branch = "side"});
  store.untag("t2");
  store.delete_snapshot(2);
  const auto infos = store.snapshots();
  const auto heads = store.branches();
  const fs::path index = path / "index.mdb";
  const Bytes sound = read_file(index);
  REQUIRE(sound.size() > 5 * 4096);

  const std::size_t stride = kIsSanitized && !is_long_run() ? 7 : 1;
  for (std::size_t at = 0; at < sound.size(); at += stride) {
    for (unsigned bit = is_long_run() ? 0 : at % 8; bit < 8; bit += is_long_run() ? 1 : 8) {
      INFO("byte " << at << " bit " << bit);
      flip_bit(index, at, bit);
      REQUIRE((store.snapshot("t3").info() == infos[1] && store.snapshots() == infos &&
               store.branches() == heads));
      REQUIRE(error_of([&] { (void)store.snapshot("t2"); })->code() == ErrorCode::NotFound);
      // A writer must not take a branch for a new one, or a tag's name for a free one.
      REQUIRE(error_of([&] { store.branch("side", 1); })->code() == ErrorCode::Conflict);
      REQUIRE(error_of([&] { store.save(0, {.branch = "t4"}); })->code() == ErrorCode::Conflict);
      overwrite_file(index, sound);
    }
  }
}

TEST_CASE("the index keeps what it is given, through any number of new trees") {
  const Scratch scratch(Scratch::kInMemory);
  const engine::Layout layout(scratch.path());
  std::mt19937_64 random(1);
  const auto any_key = [&] { return Bytes{std::byte(random() % 4), std::byte(random() % 256)}; };
  engine::IndexRecords model{{Bytes{std::byte{9}}, {}}};
  IndexFile::replace(layout, model);
  for (int round = 0; round < 400; ++round) {
    engine::IndexChanges changes;
    for (int count = 0; count < 4; ++count) {
      const Bytes key = any_key();
      if (random() % 4 == 0) {
        changes[key] = std::nullopt;
        model.erase(key);
      } else {
        changes[key] = model[key] =
            random_bytes(random() % (round % 9 == 0 ? 9000 : 1900), random());
      }
    }
    IndexFile(layout).commit(changes);

    const IndexFile index(layout);
    const Bytes key = any_key();
    const auto found = index.get(key);
    REQUIRE(found.has_value() == model.contains(key));
    REQUIRE((!found || same_bytes(*found, model.at(key))));
    engine::IndexRecords expected = model;
    std::erase_if(expected, [&](const auto& record) { return record.first[0] != key[0]; });
    REQUIRE((index.starting_with(std::span(key).first(1)) == expected));
  }
}

TEST_CASE("a lookup reads a small part of a large index") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  for (int step = 0; step < 600; ++step) {
    store.save(step, {.properties = {{"text", std::string(1000, 'x')}}});
  }
  const ReadCounter counter;
  CHECK(Store::open(scratch.path()).snapshot(7).info().id == 7);
  CHECK(fails(ErrorCode::NotFound, "typo", [&] { (void)store.snapshot("typo"); }));
  CHECK(counter.bytes() < fs::file_size(scratch / "index.mdb") / 5);
}

/// Reads in every way, and stops at its `nth` call.
void read_and_stop(const fs::path& path, int nth) {
  const InterceptingFileSystem kernel(
      [&](Call /*call*/) { return --nth == 0 ? raise(SIGSTOP) : 0; });
  const Store reader = open_to_append(path, 1);
  const Snapshot head = reader.snapshot();
  ensure(holds(head, blobs_at(head.info().step.value_or(0))), "the head is wrong");
  ensure(reader.wait(0) && !reader.snapshots().empty(), "the history is empty");
  ensure(reader.verify().ok(), "the store seems damaged");
}

TEST_CASE("a reader that stops at any call holds up no writer") {
  int nth = 1;
  for (;; ++nth) {
    INFO("call " << nth);
    const Scratch scratch(Scratch::kInMemory);
    const Store trainer =
        Store::open(scratch.path(),
                    {.mode = Mode::Append, .threads = 1, .lock_timeout = std::chrono::seconds(0)});
    save_step(trainer, 1);
    Child reader([&] { read_and_stop(scratch.path(), nth); });
    if (!reader.stops()) {
      REQUIRE(reader.succeeds());
      break;
    }
    save_step(trainer, 2);
    trainer.prune({.keep_last = 1});
    reader.resume();
    REQUIRE(reader.succeeds());
  }
  CHECK(nth > 50);
}

TEST_CASE("a copy that was made with hard links keeps its own history") {
  const Scratch scratch;
  const Store store = open_to_append(scratch / "store");
  save_step(store, 1);
  fs::copy(scratch / "store", scratch / "copy",
           fs::copy_options::recursive | fs::copy_options::create_hard_links);
  save_step(store, 2);
  CHECK(holds(Store::open(scratch / "copy").snapshot(), blobs_at(1)));
  CHECK(verify(scratch / "copy").ok());
}

}  // namespace
}  // namespace ckptdb::test
