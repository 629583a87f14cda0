// Compaction and copying among damage, lying disks and changes that come at the worst moment.

#include "io/file_system.hpp"
#include "support/catch.hpp"
#include "support/drift.hpp"
#include "support/inside.hpp"
#include "support/scenario.hpp"

namespace ckptdb::test {
namespace {

Saved save_drifting(const Store& store, int count, std::uint64_t size = 2 * kPage) {
  Blobs blobs{{"w", random_bytes(size, 1)}, {"x", nibbles(9000, 2)}};
  Saved saved;
  for (int step = 0; step < count; ++step) {
    drift(blobs["w"], 10 + static_cast<std::uint64_t>(step));
    drift(blobs["x"], 50 + static_cast<std::uint64_t>(step));
    saved[store.save(state_of(blobs)).id] = blobs;
  }
  return saved;
}

TEST_CASE("readers and an edit carry on through a compaction, and hold its space until they end") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  Saved saved = save_drifting(store, 3, 40 * kPage);
  {
    const Snapshot oldest = store.snapshot(1);
    const Mapping mapping = store.snapshot(2).map("w");
    const Transaction edit = store.edit();
    const auto bytes = edit.tensor("w").bytes();
    CHECK(store.compact({.archive = true}).bytes_held > 2 * 40 * kPage);
    CHECK(holds(oldest, saved[1]));
    CHECK(same_bytes(mapping.bytes(), saved[2]["w"]));
    saved[4] = saved[3];
    bytes[5] = saved[4]["w"][5] ^= std::byte{1};
    edit.commit();
  }
  CHECK(store.compact().bytes_held == 0);
  CHECK(holds_all(store, saved));
  CHECK(garbage_in(scratch.path()).empty());
}

TEST_CASE("a change to the history at any moment of a compaction loses nothing") {
  const Scratch scratch(Scratch::kInMemory);
  const Saved saved = save_drifting(open_to_append(scratch / "start"), 4, 20'000);
  const std::function<void(const Store&)> change =
      GENERATE(values<std::function<void(const Store&)>>(
          {[](const Store& store) { store.delete_snapshot(3); },
           [](const Store& store) { store.delete_snapshot(2); },
           [](const Store& store) { store.tag("late", 2); },
           [](const Store& store) {
             store.branch("main", 1, true);
             store.prune({.keep_last = 0, .keep = {2}});
           }}));
  // Whether each change is published alone, or waits for the others.
  const std::uint64_t step_bytes = GENERATE(1U, kPage);
  for (int moment = 0, calls = 1; moment < calls; ++moment) {
    copy_store(scratch / "start", scratch / "trial");
    const Store store = open_to_append(scratch / "trial");
    calls = 0;
    store.compact({.step_bytes = step_bytes, .progress = [&](std::uint64_t, std::uint64_t) {
                     if (calls++ == moment) {
                       change(store);
                     }
                   }});
    INFO("at call " << moment);
    REQUIRE(holds_all(store, saved));
    REQUIRE(store.verify().ok());
    REQUIRE(garbage_in(store.path()).empty());
  }
}

TEST_CASE("the old bytes stay if the new ones do not read back") {
  struct LyingDisk : engine::FileSystem {
    ssize_t write(int descriptor, const void* data, std::size_t size, off_t offset) override {
      const auto* first = static_cast<const std::byte*>(data);
      Bytes changed(first, first + size);
      const fs::path file = fs::read_symlink("/proc/self/fd/" + std::to_string(descriptor));
      if (file.parent_path().filename() == folder && size > smallest) {
        changed[size / 2] ^= std::byte{1};
      }
      return FileSystem::write(descriptor, changed.data(), size, offset);
    }
    std::string folder;
    std::size_t smallest = 0;
  } disk;
  disk.folder = GENERATE("segments", "snapshots");
  disk.smallest = disk.folder == "segments" ? 50'000 : 0;
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Saved saved = save_drifting(store, 3);
  {
    const engine::ScopedFileSystem installed(disk);
    CHECK(fails(ErrorCode::Corruption, "does not read back", [&] { store.compact(); }));
  }
  CHECK(holds_all(store, saved));
  CHECK(store.verify().ok());
  CHECK(garbage_in(scratch.path()).empty());
}

TEST_CASE("a damaged snapshot is left as it is, and the others are compacted") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Saved saved = save_drifting(store, 4);
  damage(scratch.path(), pages_in(scratch.path(), 3)[0].layers[0].extent);
  CHECK(fails(ErrorCode::Corruption, "In snapshot 3, 'w'", [&] { store.compact(); }));
  CHECK(pages_in(scratch.path(), 1)[0].layers.size() == 3);
  const auto damaged = store.verify().damaged;
  REQUIRE(damaged.size() == 1);
  CHECK(damaged[0].snapshots == std::vector<SnapshotId>{3});
  store.delete_snapshot(3);
  store.compact();
  CHECK(holds_all(store, saved));
}

TEST_CASE("the only sound copy of a page is not given up for a damaged one") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Blobs blobs{{"w", random_bytes(2 * kPage, 1)}};
  store.save(state_of(blobs));
  store.save(state_of(blobs), {.full = true});
  damage(scratch.path(), pages_in(scratch.path(), 2)[0].layers[0].extent);
  CHECK(fails(ErrorCode::Corruption, "verify", [&] { store.compact(); }));
  CHECK(holds(store.snapshot(1), blobs));
  CHECK(!store.verify().ok());
  store.compact();
  CHECK(holds(store.snapshot(1), blobs));
}

TEST_CASE("nothing is dropped while the head is damaged") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Saved saved = save_drifting(store, 2);
  damage(scratch.path(), pages_in(scratch.path(), 2)[0].layers[0].extent);
  CHECK(
      fails(ErrorCode::Corruption, "nothing was dropped", [&] { store.compact({.drop = {"w"}}); }));
  CHECK(holds(store.snapshot(1), saved.at(1)));
}

TEST_CASE("repair finds compacted snapshots, with no catalog or with one from before") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Saved saved = save_drifting(store, 3);
  const Bytes log_only = read_file(scratch / "catalog");
  store.annotate(1, {{"loss", 0.5}});
  const Bytes listing = read_file(scratch / "catalog");
  store.compact();
  const int kind = GENERATE(0, 1, 2);
  kind == 0 ? (void)fs::remove(scratch / "catalog")
            : overwrite_file(scratch / "catalog", kind == 1 ? log_only : listing);
  // Nothing may take the new manifests for litter meanwhile.
  const auto segments = files_in(scratch / "segments");
  CHECK(error_of([&] { store.prune({.keep_last = 9}); }).has_value() == (kind != 2));
  CHECK(files_in(scratch / "segments") == segments);
  repair(scratch.path());
  store.prune({.keep_last = 9});
  CHECK(store.snapshots().size() == 3);
  CHECK(holds_all(store, saved));
}

TEST_CASE("a copy is of one moment, though the source is pruned and compacted under it") {
  const Scratch scratch;
  const Store source = open_to_append(scratch / "source");
  const Store destination = open_to_append(scratch / "destination");
  const Saved saved = save_drifting(source, 4);
  const auto interfere = [&](std::uint64_t, std::uint64_t) {
    source.save(1);
    source.compact();
    source.prune({.keep_last = 1});
  };
  source.copy_to(destination, {.progress = interfere});
  CHECK(ids_of(destination.snapshots()) == std::vector<SnapshotId>{1, 2, 3, 4});
  CHECK(holds_all(destination, saved));
}

TEST_CASE("a copy leaves out a damaged snapshot, and takes the others") {
  const Scratch scratch;
  const Store source = open_to_append(scratch / "source");
  const Store destination = open_to_append(scratch / "destination");
  const Saved saved = save_drifting(source, 3);
  GENERATE(true, false) ? damage(source.path(), pages_in(source.path(), 2)[1].layers[0].extent)
                        : flip_bit(source.path() / "snapshots/2.0", 40);
  CHECK(fails(ErrorCode::Corruption, "In snapshot 2, ", [&] { source.copy_to(destination); }));
  CHECK(ids_of(destination.snapshots()) == std::vector<SnapshotId>{1, 3});
  CHECK(holds_all(destination, saved));
  CHECK(garbage_in(destination.path()).empty());
}

TEST_CASE("a copy builds on no damage in the destination, and mends what is known") {
  const Scratch scratch;
  const Store source = open_to_append(scratch / "source");
  const Store destination = open_to_append(scratch / "destination");
  Saved saved{{1, {{"w", random_bytes(kPage, 1)}}}};
  source.save(state_of(saved[1]));
  source.copy_to(destination);
  const engine::Extent first = pages_in(destination.path(), 1)[0].layers[0].extent;
  GENERATE(true, false)
  ? damage(destination.path(), first)
  : fs::resize_file(engine::Layout(destination.path()).segment(first.segment), first.end() - 1);
  saved[2] = saved[1];
  nudge(saved[2]["w"], 1);
  source.save(state_of(saved[2]));
  source.copy_to(destination, {.refs = {2}});
  CHECK(holds(destination.snapshot(), saved[2]));

  CHECK(!destination.verify().ok());
  CHECK(source.copy_to(destination).at(0).bytes_written > 0);
  CHECK(holds_all(destination, saved));
  CHECK(destination.verify().ok());
}

}  // namespace
}  // namespace ckptdb::test
