// Flipped bits and lost files: what reads do, what verify says, and what repair brings back.

#include <algorithm>

#include "format/state_tree.hpp"
#include "support/catch.hpp"
#include "support/drift.hpp"
#include "support/inside.hpp"
#include "support/scenario.hpp"

namespace ckptdb::test {
namespace {

using Ids = std::vector<SnapshotId>;

bool mentions(const std::vector<std::string>& lines, std::string_view text) {
  return std::ranges::any_of(
      lines, [&](const std::string& line) { return line.find(text) != std::string::npos; });
}

/// Whether everything reads back right. Throws if it cannot be read.
bool reads_right(const fs::path& path, const std::vector<SnapshotInfo>& infos) {
  const Store store = Store::open(path);
  return std::ranges::all_of(infos, [&](const SnapshotInfo& info) {
    const Snapshot snapshot = store.snapshot(info.branch);
    const Blobs expected = blobs_at(info.step.value_or(0));
    return snapshot.info() == info && holds(snapshot, expected) &&
           snapshot.tree().at("w").get_if<TensorInfo>()->shape == Shape{90} &&
           same_bytes(snapshot.map("table", {.verify = true}).bytes(), expected.at("table")) &&
           same_bytes(snapshot.attachment("note"), expected.at("frozen"));
  });
}

/// Whether a byte is padding in a segment, which has no meaning.
bool is_padding(const Bytes& content, std::size_t at) {
  const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
  return at > 128 && at + 64 < content.size() &&
         std::all_of(&content[at - 8], &content[at + 8], is_zero);
}

/// Flips bits throughout the store, one at a time. Returns how many flips made `reads` fail.
int count_noticed_flips(const fs::path& path, const std::function<bool()>& reads) {
  // Without the index, every byte of the catalog matters to a reader as well.
  fs::remove(path / "index.mdb");
  fs::remove(path / "reserve");

  int noticed = 0;
  for (const fs::path& file : files_in(path)) {
    const Bytes content = read_file(file);
    for (std::size_t at = 0; at < content.size(); at += is_padding(content, at) ? 8 : 1) {
      // Under a sanitizer each try is slow, and most bytes of a segment take the same path.
      const bool is_sampled = kIsSanitized && !is_long_run() && content.size() > 4096;
      if ((is_padding(content, at) && at % 4096 >= 8) || (is_sampled && at % 5 != 0)) {
        continue;
      }
      for (unsigned bit = is_long_run() ? 0 : at % 8; bit < 8; bit += is_long_run() ? 1 : 8) {
        INFO(file << " byte " << at << " bit " << bit);
        flip_bit(file, at, bit);
        bool is_right = false;
        const auto error = error_of([&] { is_right = reads(); });
        INFO((error ? error->what() : "no error"));
        REQUIRE((error ? error->code() == ErrorCode::Corruption : is_right));
        const bool is_reported = !verify(path, {.check_index = false}).ok();
        const bool has_meaning = file.parent_path().filename() != "segments";
        REQUIRE((is_reported || (!error && !has_meaning)));
        noticed += error ? 1 : 0;
        flip_bit(file, at, bit);
      }
    }
  }
  REQUIRE(reads());
  return noticed;
}

TEST_CASE("a bit flipped anywhere gives the right data or a Corruption error") {
  const Scratch scratch(Scratch::kInMemory);
  const fs::path path = scratch / "store";
  const Store store = open_to_append(path);
  const Bytes note = blobs_at(1).at("frozen");
  save_step(store, 1, {.attachments = Attachments{{"note", tensor_over(note)}}});
  store.tag("kept");
  store.annotate(1, {{"loss", 0.5}});
  save_step(store, 2, {.tag = "late", .branch = "side"});
  const auto infos = store.snapshots();
  CHECK(count_noticed_flips(path, [&] { return reads_right(path, infos); }) > 1000);
}

TEST_CASE("so does one in a coded patch, a step patch or a table of subtrees") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  // Zeros are only sampled, which keeps the trial short.
  const auto save = [&](const Bytes& bytes) {
    return store.save(List{List{tensor_over(bytes)}, Bytes(engine::kLargeSubtree)}).id;
  };
  Bytes before;
  Bytes after(4096);
  SnapshotId head = save(after);
  for (; !pages_in(store.path(), head)[0].step; head = save(after)) {
    REQUIRE(head < 60);
    before = after;
    Bytes start(after.begin(), after.begin() + 800);
    creep(start, 500, head);
    std::ranges::copy(start, after.begin());
  }
  store.prune({.keep_last = 2});
  REQUIRE(pages_in(store.path(), head - 1)[0].layers.back().codec == engine::Codec::CodedPatch);

  const int noticed = count_noticed_flips(store.path(), [&] {
    const Store reader = Store::open(store.path());
    const Snapshot older = reader.snapshot(head - 1);
    Bytes held = read_all(older, "0/0");
    const bool was_right =
        same_bytes(held, before) && same_bytes(older.map("0/0", {.verify = true}).bytes(), before);
    reader.snapshot().load_into(List{Tensor::view(DType::UInt8, {held.size()}, std::span(held))},
                                older, {.root = "0"});
    return was_right && same_bytes(held, after) &&
           older.tree({.root = "0"}).at("0").get_if<TensorInfo>()->name == "0/0";
  });
  CHECK(noticed > 1000);
}

TEST_CASE("verify names each damaged tensor, and the next save writes it afresh") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path(), 3);
  const Blobs blobs{{"a", random_bytes(70 * kPage, 1)}};
  const Value state = Dict{{"a", tensor_over(blobs.at("a"))}, {"tied", Link{"a"}}};
  store.save(state);
  const auto segments = files_in(scratch / "segments");
  store.save(1, {.branch = "other"});
  store.save(state);
  CHECK(store.verify().ok());
  for (const fs::path& segment : segments) {
    flip_bit(segment, kPage);
    flip_bit(segment, 3 * kPage);
  }

  const Bytes catalog = read_file(scratch / "catalog");
  const VerifyReport report = Store::open(scratch.path()).verify();
  CHECK(same_bytes(read_file(scratch / "catalog"), catalog));
  REQUIRE(report.damaged.size() == 2);
  CHECK(report.damaged[1].name == "tied");
  CHECK(report.damaged[1].snapshots == Ids{1, 3});
  CHECK(report.snapshots == 3);

  CHECK(!store.verify().ok());
  CHECK(store.save(state_of(blobs)).bytes_written < (2 * segments.size() + 1) * kPage);
  CHECK(holds(store.snapshot(), blobs));
  store.prune({.keep_last = 1});
  CHECK(store.verify().ok());
}

TEST_CASE("a damaged parent does not cost the next checkpoint") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  save_step(store, 1);
  const fs::path manifest = scratch / "snapshots/1.0";
  flip_bit(manifest, GENERATE(true, false) ? 40 : fs::file_size(manifest) - 1);
  CHECK(holds(store.snapshot(save_step(store, 2)), blobs_at(2)));
}

TEST_CASE("repair rebuilds a lost index with every snapshot, ref and property") {
  const Scratch scratch;
  const fs::path path = scratch / "store";
  for (const Step& step : std::span(scenario()).first(11)) {
    step.prepare(path);
    step.run(path);
  }
  save_step(open_to_append(path), 8, {.tag = "late"});
  const auto expected = Store::open(path).snapshots();
  const std::string seen = observe(path);
  Bytes garbled = read_file(path / "index.mdb");
  const Bytes truncated(garbled.begin(), garbled.begin() + 8192);
  std::ranges::fill(std::span(garbled).subspan(5000, 100), std::byte{'k'});

  for (const Bytes& index : {Bytes(), truncated, garbled, random_bytes(50'000, 1)}) {
    overwrite_file(path / "index.mdb", index);
    if (index.empty()) {
      fs::remove(path / "index.mdb");
    }
    // A kill can leave a store without an index.
    CHECK(mentions(verify(path).problems, "ckptdb repair") == !index.empty());
    std::vector<std::string> done;
    CHECK(repair(path, {}, {[&](const std::string& change) { done.push_back(change); }}).empty());
    CHECK(mentions(done, index.empty() ? "the index, which was missing" : "which was damaged"));
    CHECK(verify(path).ok());
    CHECK(Store::open(path).snapshots() == expected);
    CHECK(observe(path) == seen);
  }
}

TEST_CASE("repair rebuilds a catalog from the manifests, and says what is lost") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  save_step(store, 1, {.tag = "base"});
  save_step(store, 2, {.branch = "side"});
  const std::string seen = observe(scratch.path());
  const bool is_missing = GENERATE(false, true);
  flip_bit(scratch / "catalog", 30);
  if (is_missing) {
    fs::remove(scratch / "catalog");
  }
  CHECK(observe(scratch.path()) == kNeedsRepair);
  CHECK(
      fails(ErrorCode::Corruption, "ckptdb repair", [&] { (void)open_to_append(scratch.path()); }));
  CHECK(mentions(repair(scratch.path()), is_missing ? "was missing" : ".damaged"));
  CHECK(observe(scratch.path()) == seen);
  CHECK(save_step(store, 3).id == 3);
}

TEST_CASE("nothing that is not understood is ever deleted") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  for (const std::int64_t step : {1, 3, 5}) {
    save_step(store, step, {.encoding = Encoding::Raw});  // So that the third needs no second.
  }
  flip_bit(scratch / "snapshots/2.0", 40);
  const std::vector<fs::path> strangers{"notes.txt", "segments/0123", "snapshots/1.0.bak",
                                        "snapshots/01.0", "leases/.nfs0001"};
  for (const fs::path& name : strangers) {
    overwrite_file(scratch / name, {});
  }
  const auto segments = files_in(scratch / "segments");
  fs::remove(scratch / "index.mdb");
  CHECK(fails(ErrorCode::Corruption, "ckptdb repair", [&] { store.tag("t"); }));
  CHECK(mentions(repair(scratch.path()), "snapshot 2 cannot be read"));
  CHECK(mentions(store.verify().problems, "snapshot 2"));
  CHECK(store.prune({.keep_last = 1}) == std::vector<SnapshotId>{1});
  CHECK(files_in(scratch / "segments") == segments);

  store.delete_snapshot(2);
  CHECK(files_in(scratch / "segments").size() == segments.size() - 1);
  CHECK(store.verify().ok());
  for (const fs::path& name : strangers) {
    CHECK(fs::exists(scratch / name));
  }
}

TEST_CASE("prune never keeps a damaged snapshot in place of a sound one") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  save_step(store, 1, {.properties = {{"loss", 0.3}}});
  save_step(store, 3, {.properties = {{"loss", 0.2}}});
  const auto sound = files_in(scratch / "segments");
  save_step(store, 5, {.properties = {{"loss", 0.1}}});
  for (const fs::path& segment : files_in(scratch / "segments")) {
    if (std::ranges::find(sound, segment) == sound.end()) {
      flip_bit(segment, 64 * 1024);
    }
  }
  CHECK(store.verify().damaged.at(0).snapshots == Ids{3});
  CHECK(store.prune({.keep_best = KeepBest{"loss"}, .dry_run = true}) == Ids{1});
  CHECK(store.prune({.keep_last = 1}) == Ids{1});
  save_step(store, 5);
  CHECK(store.prune({.keep_last = 1}) == Ids{2, 3});
  CHECK(store.verify().ok());
}

TEST_CASE("prune finds for itself that what it would keep is damaged") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  for (const std::int64_t step : {1, 3, 5, 7}) {
    save_step(store, step, {.encoding = Encoding::Raw});
  }
  const bool is_in_the_manifest = GENERATE(false, true);
  for (const SnapshotId id : {3U, 4U}) {
    const fs::path manifest = engine::Layout(scratch.path()).manifest({id, 0});
    is_in_the_manifest
        ? flip_bit(manifest, fs::file_size(manifest) - 100)
        : damage(scratch.path(), pages_in(scratch.path(), id).back().layers[0].extent);
  }
  const PruneOptions rule = GENERATE(PruneOptions{.keep_last = 1}, PruneOptions{.keep_last = 0},
                                     PruneOptions{.keep_every = 7});
  (void)error_of([&] { store.prune(rule); });  // A manifest may keep space from coming back.
  CHECK(store.snapshots().front().id == 2);
  CHECK(holds(store.snapshot(2), blobs_at(3)));
}

TEST_CASE("repair says what it cannot mend") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  save_step(store, 1);
  save_step(store, 3);
  damage(scratch.path(), pages_in(scratch.path(), 1).back().layers[0].extent);
  fs::remove(scratch / "snapshots/2.0");
  const auto notes = repair(scratch.path());
  CHECK(mentions(notes, "'w' is still damaged in snapshot 1"));
  CHECK(mentions(notes, "the manifest of snapshot 2 cannot be read"));
  CHECK(save_step(store, 5).id == 3);
}

TEST_CASE("a backup that is copied over a store never makes an old snapshot the head") {
  const Scratch scratch;
  const fs::path path = scratch / "store";
  const Store store = open_to_append(path);
  save_step(store, 1);
  save_step(store, 2);
  copy_store(path, scratch / "backup");
  for (std::int64_t step = 3; step <= 8; ++step) {
    save_step(store, step);
    store.prune({.keep_last = 2});
  }
  fs::copy(scratch / "backup", path,
           fs::copy_options::recursive | fs::copy_options::overwrite_existing);

  CHECK(!verify(path).ok());
  for (const Store& writer : {store, open_to_append(path)}) {
    CHECK(fails(ErrorCode::Corruption, "two histories", [&] { save_step(writer, 20); }));
  }
  std::vector<std::string> done;
  CHECK(repair(path, {}, {[&](const std::string& change) { done.push_back(change); }}).empty());
  CHECK(mentions(done, "two histories"));
  CHECK(ids_of(store.snapshots()) == Ids{1, 2, 7, 8});
  CHECK(holds(store.snapshot(), blobs_at(2)));
  CHECK(save_step(store, 20).id == 9);
  CHECK(holds(store.snapshot(), blobs_at(20)));
}

TEST_CASE("a manifest that is put back after a repair brings its snapshot back") {
  const Scratch scratch;
  const Store store = open_to_append(scratch / "store");
  save_step(store, 1);
  save_step(store, 3);
  store.tag("best");
  fs::rename(scratch / "store/snapshots/2.0", scratch / "away");
  CHECK(mentions(store.verify().problems, "ckptdb repair"));
  CHECK(mentions(repair(scratch / "store"), "the branch 'main' is back at snapshot 1"));
  CHECK(save_step(store, 5).id == 3);
  // Its segments stay, even if the list of them is damaged, and later ones are reclaimed.
  store.prune({.keep_last = 9});
  flip_bit(scratch / "store/damage/2.0.held", 30);
  store.prune({.keep_last = 9});
  const std::size_t held = files_in(scratch / "store/segments").size();
  for (std::int64_t step = 6; step < 12; ++step) {
    save_step(store, step, {.full = true});
    store.prune({.keep_last = 1});
    CHECK(files_in(scratch / "store/segments").size() == held + 1);
  }

  fs::rename(scratch / "away", scratch / "store/snapshots/2.0");
  CHECK(repair(scratch / "store").empty());
  CHECK(holds(store.snapshot("best"), blobs_at(3)));
  CHECK(store.verify().ok());
  store.prune({.keep_last = 1});
  CHECK(files_in(scratch / "store/damage").empty());
}

TEST_CASE("a damaged manifest stops no change, and retention removes its snapshot in its turn") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const bool is_in_the_log = GENERATE(true, false);
  for (const std::int64_t step : {1, 2, 3}) {
    save_step(store, step);
  }
  if (!is_in_the_log) {
    store.tag("listed", 1);
  }
  const fs::path manifest = scratch / "snapshots/3.0";
  flip_bit(manifest, GENERATE(true, false) ? 40 : fs::file_size(manifest) - 3);
  store.tag("early", 1);
  CHECK(store.branches().at("main") == 3);
  save_step(store, 4);
  CHECK(store.prune({.keep_last = 2}).empty());  // It takes neither place.
  save_step(store, 5);
  CHECK(store.prune({.keep_last = 2, .dry_run = true}) == std::vector<SnapshotId>{2, 3});
  CHECK(store.prune({.keep_last = 2}) == std::vector<SnapshotId>{2, 3});
  CHECK(store.verify().ok());
  CHECK(garbage_in(scratch.path()).empty());
}

TEST_CASE("repair moves no branch to a snapshot that was rolled back") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  save_step(store, 1);
  save_step(store, 2);
  store.branch("main", 1, /*force=*/true);
  save_step(store, 3);
  store.tag("listed", 1);
  flip_bit(scratch / "snapshots/3.0", 40);
  CHECK(mentions(repair(scratch.path()), "the branch 'main' is back at snapshot 1"));
}

TEST_CASE("repair never takes over a folder") {
  const Scratch scratch;
  overwrite_file(scratch / "catalog", random_bytes(100, 1));
  CHECK(fails(ErrorCode::NotFound, "not a ckptdb store", [&] { repair(scratch.path()); }));
  CHECK(!fs::exists(scratch / "lock"));
}

}  // namespace
}  // namespace ckptdb::test
