// Commits that several processes write.

#include <unistd.h>

#include <array>

#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/drift.hpp"
#include "support/read_counter.hpp"
#include "support/scenario.hpp"

namespace ckptdb::test {
namespace {

struct Halves {
  static constexpr std::uint64_t kHalf = 3 * kPage + 10;

  [[nodiscard]] TensorPart part(std::uint64_t start, std::uint64_t size = kHalf) const {
    return {"w", {start}, Tensor::view(DType::UInt8, {size}, std::span(w).subspan(start, size))};
  }

  /// As another process would, with a store of its own.
  [[nodiscard]] Bytes write(const Bytes& ticket, const TensorPart& box) const {
    return Store::open(path).write_part(ticket, {&box, 1});
  }

  [[nodiscard]] std::vector<Bytes> write_both(const JointCommit& commit) const {
    return {write(commit.ticket(), part(kHalf)), write(commit.ticket(), part(0))};
  }

  SnapshotInfo save(const SaveOptions& options = {}) const {
    JointCommit commit = store.begin_commit(options);
    return commit.publish(outline, write_both(commit));
  }

  /// Whether nothing was published, and the next save leaves no trace of the attempt.
  [[nodiscard]] bool has_left_nothing() const {
    const bool is_empty = store.snapshots().empty();
    save();
    return is_empty && garbage_in(path).empty();
  }

  Scratch scratch;
  fs::path path = scratch / "store";
  Store store = open_to_append(path);
  Bytes w = random_bytes(2 * kHalf, 1);
  TensorInfo whole{.name = "w", .shape = {2 * kHalf}};
  Value outline = Dict{{"w", whole}};
};

TEST_CASE_METHOD(Halves, "parts from other processes become one ordinary snapshot") {
  JointCommit commit = store.begin_commit({.step = 7, .tag = "joint"});
  const auto writing = [&](std::uint64_t start) {
    return [&, start] {
      overwrite_file(scratch / std::to_string(start), write(commit.ticket(), part(start)));
    };
  };
  Child first(writing(0));
  Child second(writing(kHalf));
  REQUIRE((first.succeeds() && second.succeeds()));
  CHECK(store.snapshots().empty());

  const std::array receipts{read_file(scratch / "0"), read_file(scratch / std::to_string(kHalf))};
  CHECK(receipts[0].size() < 200);
  const Bytes local = random_bytes(100, 2);
  const SnapshotInfo info =
      commit.publish(Dict{{"w", whole}, {"tied", whole}, {"local", tensor_over(local)}}, receipts);
  CHECK(info.step == 7);
  CHECK(info.bytes_written > w.size());
  const Blobs expected{{"w", w}, {"tied", w}, {"local", local}};
  CHECK(holds(store.snapshot("joint"), expected));
  CHECK(store.snapshot().tensor("tied").tied_to == "w");
  CHECK(store.verify().ok());
  CHECK(garbage_in(path).empty());
  store.compact();
  CHECK(holds(store.snapshot(), expected));
  CHECK(fails(ErrorCode::InvalidArgument, "has ended", [&] { commit.publish(outline, receipts); }));
}

TEST_CASE_METHOD(Halves, "each part writes only what the parent lacks") {
  save();
  CHECK(save().bytes_written < 2000);
  nudge(w, 1);
  CHECK(save().bytes_written < kPage / 8);
  CHECK(save({.full = true}).bytes_written > w.size());
  CHECK(holds(store.snapshot(3), {{"w", w}}));
  CHECK(store.verify().ok());
}

TEST_CASE_METHOD(Halves, "a part writes afresh what the parent has lost") {
  save();
  fs::remove(files_in(path / "segments").at(0));
  CHECK(holds(store.snapshot(save()), {{"w", w}}));
}

TEST_CASE_METHOD(Halves, "parts that do not make up the state are refused") {
  TensorPart outside = part(kHalf);
  outside.offset[0] += 1;
  TensorPart of_another_type = part(kHalf);
  of_another_type.data.dtype = DType::Int8;
  TensorPart unknown = part(0);
  unknown.name = "v";
  TensorPart flat = part(kHalf);
  flat.offset = {0, 0};
  flat.data.shape = {1, kHalf};
  const std::vector<std::pair<std::vector<TensorPart>, std::string>> cases{
      {{}, "leave a gap"},
      {{part(0)}, "leave a gap"},
      {{part(0), part(0)}, "overlap"},
      {{part(0), part(kHalf - 1)}, "overlap"},
      {{part(0), outside}, "outside"},
      {{part(0), flat}, "outside"},
      {{part(0), of_another_type}, "a part of it is int8"},
      {{part(0), part(kHalf), unknown}, "no such tensor"}};
  for (const auto& [parts, message] : cases) {
    JointCommit commit = store.begin_commit();
    const Bytes receipt = store.write_part(commit.ticket(), parts);
    CHECK(fails(ErrorCode::InvalidArgument, message, [&] {
      commit.publish(outline, {&receipt, 1});
    }));
  }
  CHECK(has_left_nothing());
}

TEST_CASE_METHOD(Halves, "a receipt must be sound, of this commit, and have its files") {
  {
    JointCommit commit = store.begin_commit();
    std::vector<Bytes> receipts = write_both(commit);
    const auto refuses = [&](ErrorCode code, std::string_view message) {
      return fails(code, message, [&] { commit.publish(outline, receipts); });
    };
    SECTION("changed") {
      receipts[0].back() ^= std::byte{1};
      CHECK(refuses(ErrorCode::InvalidArgument, "checksum"));
    }
    SECTION("of another") {
      receipts = write_both(store.begin_commit());
      CHECK(refuses(ErrorCode::InvalidArgument, "another commit"));
    }
    SECTION("without its segment") {
      fs::remove(files_in(path / "segments").at(0));
      CHECK(refuses(ErrorCode::Corruption, "nothing was published"));
    }
  }
  CHECK(has_left_nothing());
}

TEST_CASE_METHOD(Halves, "a ticket is good for one store, while its coordinator lives") {
  const Bytes ended = store.begin_commit().ticket();
  CHECK(fails(ErrorCode::Conflict, "has ended", [&] { (void)write(ended, part(0)); }));
  CHECK(fails(ErrorCode::InvalidArgument, "no sound ticket", [&] { (void)write({}, part(0)); }));
  const JointCommit elsewhere = open_to_append(scratch / "other").begin_commit();
  CHECK(fails(ErrorCode::InvalidArgument, "another store",
              [&] { (void)write(elsewhere.ticket(), part(0)); }));
  CHECK(has_left_nothing());
}

TEST_CASE_METHOD(Halves, "a coordinator that is killed leaves what the next save reclaims") {
  Child coordinator([&] {
    const JointCommit commit = store.begin_commit();
    (void)write_both(commit);
    (void)std::raise(SIGKILL);
  });
  CHECK(!coordinator.succeeds());
  CHECK(bytes_in(path / "segments") > w.size());
  CHECK(has_left_nothing());
}

TEST_CASE_METHOD(Halves, "removal and compaction at any point of a commit harm nothing") {
  const int harass_at = GENERATE(0, 1, 2);
  const bool removes_parent = GENERATE(false, true);
  w = nibbles(w.size(), 2);
  save();
  const auto harass = [&](int point) {
    if (point == harass_at) {
      const Store other = open_to_append(path);
      other.save(state_of({{"v", random_bytes(10, 3)}}));
      other.compact({.archive = true});
      other.prune({.keep_last = removes_parent ? 1U : 2U});
    }
  };
  nudge(w, 4);
  JointCommit commit = store.begin_commit();
  std::vector<Bytes> receipts;
  harass(0);
  receipts.push_back(write(commit.ticket(), part(0)));
  harass(1);
  receipts.push_back(write(commit.ticket(), part(kHalf)));
  harass(2);
  const SnapshotInfo info = commit.publish(outline, receipts);
  CHECK(info.bytes_written < kPage / 8);
  store.prune({.keep_last = 1});
  CHECK(holds(store.snapshot(), {{"w", w}}));
  CHECK(store.verify().ok());
  CHECK(garbage_in(path).empty());
}

class ManifestReadCounter : public ReadCounter {
  ssize_t read(int descriptor, void* data, std::size_t size, off_t offset) override {
    const fs::path file = fs::read_symlink("/proc/self/fd/" + std::to_string(descriptor));
    if (file.parent_path().filename() == "snapshots") {
      return ReadCounter::read(descriptor, data, size, offset);
    }
    return ::pread(descriptor, data, size, offset);
  }
};

/// Each of many writers has one row of each tensor.
struct Rows {
  static constexpr std::uint64_t kWriters = 64;
  static constexpr std::uint64_t kRow = 256;

  Rows() {
    for (std::uint64_t tensor = 0; tensor < 200; ++tensor) {
      blobs["layer" + std::to_string(tensor)] = random_bytes(kWriters * kRow, tensor);
    }
  }

  [[nodiscard]] Bytes write(const JointCommit& commit, std::uint64_t first,
                            std::uint64_t count) const {
    std::vector<TensorPart> parts;
    for (const auto& [name, bytes] : blobs) {
      for (std::uint64_t row = first; row < first + count; ++row) {
        const auto data = std::span(bytes).subspan(row * kRow, kRow);
        parts.push_back({name, {row * kRow}, Tensor::view(DType::UInt8, {kRow}, data)});
      }
    }
    return store.write_part(commit.ticket(), parts);
  }

  /// Returns the bytes that the commit wrote to segments.
  std::uint64_t save(std::uint64_t rows_each = 1) const {
    const std::uint64_t before = bytes_in(path / "segments");
    JointCommit commit = store.begin_commit({});
    std::vector<Bytes> receipts;
    for (std::uint64_t row = 0; row < kWriters; row += rows_each) {
      receipts.push_back(write(commit, row, rows_each));
    }
    Dict outline;
    for (const auto& [name, bytes] : blobs) {
      outline.emplace_back(name, TensorInfo{.name = name, .shape = {bytes.size()}});
    }
    commit.publish(outline, receipts);
    return bytes_in(path / "segments") - before;
  }

  Scratch scratch{Scratch::kInMemory};
  fs::path path = scratch / "store";
  Store store = open_to_append(path);
  Blobs blobs;
};

TEST_CASE_METHOD(Rows, "a writer reads only its own part of the parent's manifest") {
  save();
  const JointCommit commit = store.begin_commit({});
  // At one save in a hundred, the writer also scrubs its segment.
  const ManifestReadCounter reads;
  const Bytes receipt = write(commit, 17, 1);
  CHECK(reads.bytes() > receipt.size() / 2);
  CHECK(reads.bytes() < 2 * receipt.size());
}

TEST_CASE_METHOD(Rows, "writers share what has not changed, however the work is divided") {
  save();
  CHECK(save() == 0);
  blobs["layer7"][40 * kRow] ^= std::byte{1};
  CHECK(save() < 20 * kRow);
  CHECK(save(/*rows_each=*/2) == 0);
  store.prune({.keep_last = 1});
  CHECK(holds(store.snapshot(), blobs));
  CHECK(store.verify().ok());
}

TEST_CASE_METHOD(Rows, "damage to the table of parts is reported, and costs no save anything") {
  save();
  const fs::path manifest = path / "snapshots" / "1.0";
  flip_bit(manifest, fs::file_size(manifest) * 3 / 4);
  CHECK(holds(store.snapshot(), blobs));
  CHECK_FALSE(store.verify().ok());
  CHECK(save() == 0);
}

TEST_CASE_METHOD(Halves, "a prune cannot take a snapshot from the callback that learns of it") {
  std::optional<Snapshot> opened;
  SaveOptions options;
  options.once_durable = [&](const SnapshotInfo& info) {
    const Store other = open_to_append(path);
    other.save(Dict());
    other.prune({.keep_linked = true});
    opened = other.snapshot(info.id);
  };
  save(options);
  CHECK((opened && holds(*opened, {{"w", w}})));
}

TEST_CASE("a digest follows every byte, and not the order in memory") {
  constexpr std::uint64_t kSide = 400;
  Bytes rows = random_bytes(kSide * kSide, 1);
  Bytes columns(rows.size());
  for (std::uint64_t at = 0; at < rows.size(); ++at) {
    columns[at % kSide * kSide + at / kSide] = rows[at];
  }
  const Tensor transposed{DType::UInt8, {kSide, kSide}, Memory{columns.data(), {1, kSide}}};
  const Bytes digest = digest_of(transposed);
  CHECK(digest_of(tensor_over(rows)) == digest);
  for (const std::size_t at : {std::size_t{0}, rows.size() / 2, rows.size() - 1}) {
    rows[at] ^= std::byte{1};
    CHECK(digest_of(tensor_over(rows)) != digest);
    rows[at] ^= std::byte{1};
  }
  CHECK(digest_of(tensor_over({})) != digest);
}

}  // namespace
}  // namespace ckptdb::test
