// Reading one part of a large state tree.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <random>

#include "core/select.hpp"
#include "core/tree.hpp"
#include "format/state_tree.hpp"
#include "support/catch.hpp"
#include "support/inside.hpp"
#include "support/read_counter.hpp"

namespace ckptdb::test {
namespace {

/// The tree that `select` gives, or its error, in a form that can be compared.
std::string outcome_of(const std::function<Value()>& select) {
  engine::ByteWriter out;
  const auto error = error_of([&] {
    out.raw(engine::encode_tree(select(), [&](const Value& tensor) {
      out.text(tensor.get_if<TensorInfo>()->name);
      out.text(tensor.get_if<TensorInfo>()->tied_to);
      return 0U;
    }));
  });
  std::string hex;
  for (const std::byte each : out.bytes()) {
    hex += fmt::format("{:02x}", std::to_integer<int>(each));
  }
  return error ? error->what() : hex;
}

class RandomTree {
 public:
  explicit RandomTree(std::uint64_t seed) : random_(seed) {}

  Value make(int depth) {
    const std::uint64_t kind = depth == 0 ? random_() % 5 : 5 + random_() % 4;
    switch (kind) {
      case 0:
        return random_() % 20 == 0 ? Value(Link{"shared"}) : Value(1.5);
      case 1:
        return std::string(random_() % 2 == 0 ? 2000 : 5, 's');
      case 2:
        return Tagged{"t", tensor(), 1};
      case 5:
      case 6:
        return kind == 5 ? Value(children(depth)) : Value(Tuple{children(depth)});
      case 7:
      case 8:
        return kind == 7 ? Value(dict(depth)) : Value(Tagged{"t", dict(depth), "detail"});
      default:
        return tensor();
    }
  }

 private:
  /// Some are tied.
  Tensor tensor() {
    return Tensor::view(DType::UInt8, {1}, std::span(data_).subspan(random_() % 999, 1));
  }

  List children(int depth) {
    List items(random_() % 4 == 0 ? 70 : random_() % 12);
    for (Value& item : items) {
      item = make(random_() % 3 == 0 || items.size() == 70
                      ? static_cast<int>(random_() % 8 == 0 && depth > 1)
                      : depth - 1);
    }
    return items;
  }

  /// Names that start alike, and that sort on both sides of a slash.
  Dict dict(int depth) {
    const List keys{"a", "a.b", "a/b", "a0", 7, "7", None()};
    Dict entries;
    for (Value& item : children(depth)) {
      const std::size_t at = entries.size();
      entries.emplace_back(at < keys.size() ? keys[at] : Value("k" + std::to_string(at)), item);
    }
    return entries;
  }

  std::mt19937_64 random_;
  Bytes data_ = random_bytes(1000, 1);
};

TEST_CASE("a root gives what it gives from the whole tree") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  int read_in_part = 0;
  for (std::uint64_t seed = 0; seed < (is_long_run() ? 200 : 4); ++seed) {
    RandomTree trees(seed);
    const SnapshotId id =
        store.save(Dict{{"shared", List{1, 2}}, {"a", trees.make(3)}, {"a.b", trees.make(2)}}).id;
    const auto pin = engine::PinnedSnapshot::open(engine::open_folder(scratch.path(), {}), id);
    const Value whole = pin->manifest().read_tree();
    const engine::LinkTargets targets(whole);
    std::vector<std::string> names;
    engine::walk(whole, [&](const std::string& name, const Value&) { names.push_back(name); });
    const engine::SnapshotTree tree;
    std::mt19937_64 random(seed);
    for (std::size_t round = 0; round < 100; ++round) {
      const std::array<std::string, 5> ends{"", "", "", "/0", "x"};
      const Selection selection{
          .root = names[random() % names.size()] + ends.at(round % ends.size()),
          .include = round % 7 == 0 ? std::vector<std::string>{"*0"} : std::vector<std::string>()};
      INFO("seed " << seed << ", root " << selection.root);
      REQUIRE(outcome_of([&] { return tree.select(*pin, selection); }) ==
              outcome_of([&] { return engine::select(whole, targets, selection); }));
      read_in_part += pin->manifest().read_subtree(selection.root) ? 1 : 0;
    }
  }
  CHECK(read_in_part > 50);
}

TEST_CASE("ten tensors of many are loaded without reading the records of the others") {
  const Scratch scratch(Scratch::kInMemory);
  const Bytes data = random_bytes(10'000, 1);
  List groups;
  for (std::size_t first = 0; first < data.size(); first += 10) {
    Dict group;
    for (std::size_t at = first; at < first + 10; ++at) {
      group.emplace_back("w" + std::to_string(at - first),
                         Tensor::view(DType::UInt8, {1}, std::span(data).subspan(at, 1)));
    }
    groups.emplace_back(std::move(group));
  }
  open_to_append(scratch.path()).save(Dict{{"experts", groups}});

  const Snapshot snapshot = Store::open(scratch.path()).snapshot();
  Bytes loaded(1);
  const ReadCounter reads;
  CHECK(snapshot.tree({.root = "experts/777"}).get_if<Dict>()->size() == 10);
  const LoadStatus status =
      snapshot.load_into(Dict{{"w3", Tensor::view(DType::UInt8, {1}, std::span(loaded))}},
                         LoadIntoOptions{.root = "experts/777", .strict = false});
  CHECK(loaded[0] == data[7773]);
  CHECK(status.unexpected.size() == 9);
  CHECK(reads.bytes() < fs::file_size(scratch / "snapshots/1.0") / 20);
}

}  // namespace
}  // namespace ckptdb::test
