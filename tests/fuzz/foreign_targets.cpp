// The parsers of other systems' files. Most seeds are files that those systems wrote.

#include "archive/checksums.hpp"
#include "common/protobuf.hpp"
#include "converting.hpp"
#include "safetensors/reader.hpp"
#include "tensorflow/entry.hpp"
#include "tensorflow/graph.hpp"
#include "tensorflow/prefix.hpp"
#include "tensorflow/table.hpp"

namespace ckptdb::test {
namespace {

namespace tf = formats::tensorflow;
using engine::ByteReader;
using engine::ByteView;
using engine::ByteWriter;
using formats::Blob;
using formats::text_in;

/// An index, and the one shard that it may name.
void fuzz_safetensors(ByteView input) {
  ByteReader in(input);
  const ByteView header = in.blob();
  ByteWriter shard;
  shard.fixed(std::uint64_t{header.size()});
  shard.raw(header);
  shard.raw(Bytes(8));
  overwrite_file(fuzz_folder() / "s", shard.bytes());
  (void)error_of([&] { (void)formats::safetensors::read_weights(fuzz_folder() / "s"); });
  overwrite_file(fuzz_folder() / "index.json", in.blob());
  (void)formats::safetensors::read_weights(fuzz_folder() / "index.json");
}

Bytes seed_safetensors() {
  return blobs_in_a_row(
      {engine::bytes_of(
           R"({"__metadata__":{"k":"v"},"w":{"dtype":"F4","shape":[4,4],"data_offsets":[0,8]}})"),
       engine::bytes_of(R"({"weight_map":{"w":"s"}})")});
}

Bytes seed_torchsharp_model() {
  using namespace std::string_view_literals;
  return formats::copy_of("\2\1w\0\1\2ab\1b\5\0cd"sv);
}

Bytes seed_torchsharp_optimizer() {
  using namespace std::string_view_literals;
  return formats::copy_of(fmt::format("\3SGD\1\2{}{}", std::string(42, '\0'), "\1\0\1\2ab\0"sv));
}

/// A program of either kind, its parameters, their names, and the properties.
void fuzz_paddle_jit(ByteView input) {
  ByteReader in(input);
  for (const char* suffix : {".pdmodel", ".pdiparams", ".pdiparams.info", ".meta"}) {
    (void)input_file(fmt::format("jit/net{}", suffix), in.blob());
  }
  read_as(formats::paddle::kConverter, fuzz_folder() / "jit/net");
}

Bytes seed_paddle_jit(std::string_view program) {
  return blobs_in_a_row({read_file(fixture(program)),
                         read_file(fixture("paddle/pdmodel/plain/net.pdiparams")),
                         read_file(fixture("paddle/pdmodel/plain/net.pdiparams.info")),
                         read_file(fixture("paddle/pdmodel/combined/net.meta"))});
}

/// The entries of an index, and its one shard.
void fuzz_tensorflow_bundle(ByteView input) {
  ByteReader in(input);
  const ByteView data = in.blob();
  (void)input_file("bundle/ckpt.data-00000-of-00001", data);
  tf::Table index;
  tf::decode_block(std::string(text_in(in.blob())), index);
  for (auto& [key, message] : index) {
    const tf::Entry entry = tf::Entry::decode(key.empty() ? "" : message);
    if (entry.size > 0 && entry.type != tf::kStringType && entry.type != tf::kVariantType &&
        entry.offset <= data.size() && entry.size <= data.size() - entry.offset) {
      const auto checksum = formats::Crc32c().add(data.subspan(entry.offset, entry.size)).masked();
      message += formats::proto_fixed32(6, checksum);
    }
  }
  for (const auto& entry : tf::read_bundle(index, fuzz_folder() / "bundle/ckpt")) {
    read_tensors(entry.second);
  }
}

Bytes seed_tensorflow_bundle(const std::string& prefix) {
  ByteWriter block;
  for (const auto& [key, message] : tf::read_table(Blob::of_file(fixture(prefix + ".index")))) {
    block.varint(0);
    block.varint(key.size());
    block.varint(message.size());
    block.raw(engine::bytes_of(key + message));
  }
  block.fixed(std::uint32_t{0});
  return blobs_in_a_row({read_file(fixture(prefix + ".data-00000-of-00001")), block.bytes()});
}

const tf::Bundle& bundle_of_a_run() {
  static const tf::Bundle bundle =
      tf::read_bundle(tf::read_table(Blob::of_file(fixture("tensorflow/run/ckpt-1.index"))),
                      fixture("tensorflow/run/ckpt-1"));
  return bundle;
}

void fuzz_tensorflow_graph(ByteView input) {
  (void)tf::tree_of(tf::decode_graph(text_in(input)), bundle_of_a_run());
}

/// What lies around the blocks of an index, and the file that names the latest checkpoint.
void fuzz_tensorflow_files(ByteView input) {
  ByteReader in(input);
  const Blob index = Blob::of_text(std::string(text_in(in.blob())));
  (void)tf::prefix_of(input_file("run/checkpoint", in.blob()).parent_path());
  (void)tf::read_table(index);
}

Bytes seed_tensorflow_files() {
  return blobs_in_a_row({read_file(fixture("tensorflow/named/ckpt.index")),
                         read_file(fixture("tensorflow/run/checkpoint"))});
}

}  // namespace

FuzzTargets foreign_targets() {
  return {
      {"gguf",
       {fuzz_file<formats::gguf::kConverter>,
        [] { return read_file(fixture("torch/model.gguf")); }}},
      {"ort",
       {fuzz_file<formats::ort::kConverter>, [] { return read_file(fixture("ort/adamw.ckpt")); }}},
      {"paddle-json",
       {fuzz_paddle_jit, [] { return seed_paddle_jit("paddle/json/plain/net.json"); }}},
      {"paddle-pdmodel",
       {fuzz_paddle_jit, [] { return seed_paddle_jit("paddle/pdmodel/plain/net.pdmodel"); }}},
      {"paddle-nested",
       {fuzz_file<formats::paddle::kConverter>,
        [] { return read_file(fixture("paddle/nested.pdparams")); }}},
      {"paddle-optimizer",
       {fuzz_file<formats::paddle::kConverter>,
        [] { return read_file(fixture("paddle/run.pdopt")); }}},
      {"safetensors", {fuzz_safetensors, seed_safetensors}},
      {"tensorflow-files", {fuzz_tensorflow_files, seed_tensorflow_files}},
      {"tensorflow-graph",
       {fuzz_tensorflow_graph,
        [] { return *bundle_of_a_run().at(tf::kGraphKey).get_if<Bytes>(); }}},
      {"tensorflow-slices",
       {fuzz_tensorflow_bundle, [] { return seed_tensorflow_bundle("tensorflow/named/ckpt"); }}},
      {"tensorflow-strings",
       {fuzz_tensorflow_bundle, [] { return seed_tensorflow_bundle("tensorflow/run/ckpt-1"); }}},
      {"torch-legacy",
       {fuzz_file<formats::torch::kConverter>,
        [] { return read_file(fixture("torch/legacy.pt")); }}},
      {"torch-objects",
       {fuzz_file<formats::torch::kConverter>,
        [] { return read_file(fixture("torch/objects.pt")); }}},
      {"torch-python2",
       {fuzz_file<formats::torch::kConverter>,
        [] { return read_file(fixture("python2/checkpoint.pth")); }}},
      {"torch-zip",
       {fuzz_file<formats::torch::kConverter>,
        [] { return read_file(fixture("torch/without_checksums.pt")); }}},
      {"torchsharp-model", {fuzz_file<formats::torchsharp::kConverter>, seed_torchsharp_model}},
      {"torchsharp-optimizer",
       {fuzz_file<formats::torchsharp::kConverter>, seed_torchsharp_optimizer}},
  };
}

}  // namespace ckptdb::test
