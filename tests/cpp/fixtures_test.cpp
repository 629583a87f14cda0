// Stores that a release wrote on x86 read the same with any processor and any instructions.
// tests/python/sample_store.py and sample_archive.py say what they hold.

#include <cstring>

#include "support/catch.hpp"
#include "support/helpers.hpp"
#include "support/instruction_sets.hpp"

namespace ckptdb::test {
namespace {

Store open_released(const char* name, const Scratch& scratch) {
  fs::copy(fs::path(CKPTDB_FIXTURES) / "version-1" / name, scratch / name,
           fs::copy_options::recursive);
  return Store::open(scratch / name);
}

template <typename T>
std::vector<T> numbers_in(const Snapshot& snapshot, std::string_view name) {
  const Bytes bytes = read_all(snapshot, name);
  std::vector<T> numbers(bytes.size() / sizeof(T));
  std::memcpy(numbers.data(), bytes.data(), bytes.size());
  return numbers;
}

TEST_CASE("every tensor of a released store decodes to the hash that was stored with it") {
  const Scratch scratch;
  const Store store = open_released(GENERATE("history", "archive"), scratch);
  REQUIRE(store.snapshots().size() >= 9);
  with_each_instruction_set([&] {
    for (const SnapshotInfo& info : store.snapshots()) {
      const Snapshot snapshot = store.snapshot(info.id);
      for (const std::string& name : snapshot.names()) {
        REQUIRE(same_bytes(read_all(snapshot, name), snapshot.map(name).bytes()));
      }
    }
    CHECK(store.verify().ok());
  });
}

TEST_CASE("a released store has the history and the numbers that were saved") {
  const Scratch scratch;
  const Store store = open_released("history", scratch);
  CHECK(ids_of(store.snapshots()) == std::vector<SnapshotId>{1, 2, 4, 5, 6, 7, 8, 9, 10, 11});
  const Snapshot first = store.snapshot(1);
  const Snapshot best = store.snapshot("best");
  CHECK(best.info().step == 5);
  CHECK(std::get<double>(first.info().properties.at("loss")) == 0.25);

  const auto table = numbers_in<float>(best, "table");
  REQUIRE(table.size() == 34 * kPage / 4 + 1200);
  CHECK(table[240] == 5);
  CHECK(table[241] == 0);
  auto dense = numbers_in<std::uint32_t>(first, "dense/2");
  REQUIRE(dense.size() == 2560);
  for (std::uint32_t& word : dense) {
    word += 3 * (5 - 1);
  }
  CHECK((numbers_in<std::uint32_t>(best, "dense/2") == dense));
}

}  // namespace
}  // namespace ckptdb::test
