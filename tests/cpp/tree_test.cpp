// State trees: names, links and selections.

#include "support/catch.hpp"
#include "support/helpers.hpp"

namespace ckptdb::test {
namespace {

using Names = std::vector<std::string>;

TEST_CASE("ordinary keys appear as typed, and no two keys share a name") {
  Dict dict;
  for (const Value& key : List{"wte.weight", "größe", 3, "25", 25, "a/b", "a%2Fb", "", "\n", None(),
                               true, 1.0, Bytes{std::byte{0xab}}, Tagged{"t", "x"}}) {
    dict.emplace_back(key, None());
  }
  CHECK(key_names(dict) == Names{"wte.weight", "größe", "3", "25", "%(25)", "a%2Fb", "a%252Fb",
                                 "%(str:)", "%0A", "%(none)", "%(true)",
                                 "%(float:3ff0000000000000)", "%(bytes:ab)", "%(t)(str:x)"});
}

TEST_CASE("views of one address are tied only if their dtypes and strides agree") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Bytes data = random_bytes(64, 1);
  const auto view = [&](DType dtype, Strides strides) {
    Tensor tensor = Tensor::view(dtype, {1, 8}, std::span(data).first(8));
    std::get<Memory>(tensor.data).strides = std::move(strides);
    return tensor;
  };
  store.save(Dict{{"dense", view(DType::UInt8, {})},
                  {"same", view(DType::UInt8, {3, 1})},
                  {"signed", view(DType::Int8, {})},
                  {"apart", view(DType::UInt8, {8, 2})}});
  const Snapshot snapshot = store.snapshot();
  CHECK(snapshot.tensor("same").tied_to == "dense");
  CHECK(snapshot.tensor("signed").tied_to == "signed");
  CHECK(snapshot.tensor("apart").tied_to == "apart");
}

TEST_CASE("every kind of node comes back") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Bytes data = random_bytes(24, 1);
  Tensor tensor = Tensor::view(DType::Float6E2M3FnX4, {2, 4}, data);
  tensor.kind = "mine";
  tensor.attributes = {{"frozen", true}};
  store.save(Dict{{"scalars", Tuple{{None(), false, INT64_MIN, -0.5, "text", data, BigInt{data}}}},
                  {"tagged", Tagged{"pair", List{tensor, 1}, "detail"}}});

  const Value tree = store.snapshot().tree();
  const List& scalars = tree.at("scalars").get_if<Tuple>()->items;
  CHECK(scalars.at(0).is<None>());
  CHECK(!*scalars.at(1).get_if<bool>());
  CHECK(*scalars.at(2).get_if<std::int64_t>() == INT64_MIN);
  CHECK(*scalars.at(3).get_if<double>() == -0.5);
  CHECK(*scalars.at(4).get_if<std::string>() == "text");
  CHECK(same_bytes(*scalars.at(5).get_if<Bytes>(), data));
  CHECK(same_bytes(scalars.at(6).get_if<BigInt>()->bytes, data));
  CHECK(*tree.at("tagged").get_if<Tagged>()->extra.get_if<std::string>() == "detail");
  CHECK(*tree.at("tagged").at("0").get_if<TensorInfo>() ==
        TensorInfo{"tagged/0", "tagged/0", tensor.dtype, {2, 4}, "mine", tensor.attributes});
  CHECK(same_bytes(read_all(store.snapshot(), "tagged/0"), data));
  CHECK(fails(ErrorCode::NotFound, "'2'", [&] { (void)tree.at("tagged").at("2"); }));
}

TEST_CASE("links give names to what they lead to, and survive a change of root") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Bytes data = random_bytes(8, 1);
  store.save(Dict{{"ahead", Link{"model"}},
                  {"model", Dict{{"w", tensor_over(data)}, {"top", Link{""}}}},
                  {"head", Link{"model/w"}}});
  const Snapshot snapshot = store.snapshot();
  CHECK(snapshot.names() == Names{"ahead/w", "head", "model/w"});
  CHECK(snapshot.tensor("head").tied_to == snapshot.tensor("model/w").tied_to);
  CHECK(same_bytes(read_all(snapshot, "head"), data));

  const Value whole = snapshot.tree();
  CHECK(whole.at("ahead").is<Dict>());
  CHECK(whole.at("model").get_if<Link>()->target == "ahead");
  CHECK(whole.at("head").is<TensorInfo>());

  const Value model = snapshot.tree({.root = "ahead"});
  CHECK(model.at("top").at("model").get_if<Link>()->target.empty());
  CHECK(snapshot.tree({.include = {"ahead/w"}}).at("ahead").get_if<Dict>()->size() == 1);
}

TEST_CASE("a tree that the format cannot hold is refused before anything is written") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Bytes data = random_bytes(8, 1);
  const auto refused = [&](ErrorCode code, const char* text, const Value& bad) {
    return fails(code, text, [&] { store.save(Dict{{"w", tensor_over(data)}, {"bad", bad}}); });
  };
  constexpr auto kInvalid = ErrorCode::InvalidArgument;
  CHECK(refused(kInvalid, "'bad' has the key 'k' twice", Dict{{"k", 1}, {"k", 2}}));
  CHECK(refused(ErrorCode::Unsupported, "'bad'", Dict{{Tuple{}, 1}}));
  CHECK(refused(kInvalid, "'nowhere'", Link{"nowhere"}));
  CHECK(refused(kInvalid, "'bad'", Link{"bad"}));
  CHECK(refused(kInvalid, "link with a tag", Tagged{"t", Link{"w"}}));
  CHECK(refused(kInvalid, "detail", Tagged{"t", 1, tensor_over(data)}));
  CHECK(refused(kInvalid, "no data", TensorInfo()));
  CHECK(refused(kInvalid, "null", Tensor{.shape = {1}}));
  CHECK(refused(kInvalid, "strides", Tensor{.shape = {1}, .data = Memory{data.data(), {1, 1}}}));
  CHECK(refused(kInvalid, "limit", Tensor{.shape = {1ULL << 40U, 1ULL << 40U, 0}}));
  CHECK(refused(ErrorCode::Unsupported, "dtype", Tensor{.dtype = DType{200}}));
  CHECK(files_in(scratch / "segments").empty());
  CHECK(store.snapshots().empty());
}

}  // namespace
}  // namespace ckptdb::test
