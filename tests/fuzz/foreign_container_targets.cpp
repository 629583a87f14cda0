// The parsers of other systems' archives and folders.

#include <set>
#include <sstream>

#include "archive/checksums.hpp"
#include "archive/zip_reader.hpp"
#include "converting.hpp"
#include "huggingface/layout.hpp"
#include "npz/array_file.hpp"
#include "orbax/key_values.hpp"

namespace ckptdb::test {
namespace {

using engine::ByteReader;
using engine::ByteView;
using engine::ByteWriter;
using formats::Blob;
using formats::text_in;

/// With no CRCs in its zip files, any change to an entry reaches the entry's parser.
Bytes without_crcs(Bytes file) {
  constexpr std::string_view kEntry = "PK\1\2";
  constexpr std::size_t kCrcAt = 16;
  for (auto at = text_in(file).find(kEntry); at != std::string_view::npos;
       at = text_in(file).find(kEntry, at + 1)) {
    std::ranges::fill(std::span(file).subspan(at + kCrcAt, 4), std::byte{0});
  }
  return file;
}

Bytes seed_zip(std::string_view name) { return without_crcs(read_file(fixture(name))); }

/// An array of each kind that has a reader of its own.
void fuzz_arrays(ByteView input) {
  for (ByteReader in(input); !in.at_end();) {
    read_tensors(formats::npz::read_array(Blob::of_text(std::string(text_in(in.blob()))), "array"));
  }
}

Bytes seed_arrays() {
  const formats::ReadOptions options;
  const formats::ZipReader zip(Blob::of_file(fixture("torch/arrays.npz")), options);
  ByteWriter out;
  for (const std::string& name : zip.names()) {
    out.blob(engine::bytes_of(zip.unchecked(name).start(UINT16_MAX)));
  }
  return out.take();
}

std::set<fs::path> files_in_fixture(std::string_view name) {
  std::set<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(fixture(name))) {
    if (entry.is_regular_file()) {
      files.insert(entry.path().lexically_relative(fixture("")));
    }
  }
  return files;
}

/// The input has the content of each file of the fixture's folder.
template <const formats::Converter& kConverter, const std::string_view& kName>
FuzzTarget folder_target() {
  static const std::set<fs::path> files = files_in_fixture(kName);
  const auto run = [](ByteView input) {
    ByteReader in(input);
    for (const fs::path& file : files) {
      (void)input_file(file, in.blob());
    }
    read_as(kConverter, fuzz_folder() / kName);
  };
  const auto seed = [] {
    ByteWriter out;
    for (const fs::path& file : files) {
      out.blob(seed_zip(file.native()));
    }
    return out.take();
  };
  return {run, seed};
}

constexpr std::string_view kDcp = "torch/dcp";
constexpr std::string_view kZero2 = "deepspeed/stage2";
constexpr std::string_view kZero3 = "deepspeed/stage3";
constexpr std::string_view kOrbaxFiles = "orbax/files";
constexpr std::string_view kOrbaxDatabase = "orbax/ocdbt";

/// The start of a database's manifest, and its one node, neither of them compressed.
void fuzz_ocdbt(ByteView input) {
  const auto framed = [](std::string_view magic, std::string_view body) {
    std::string bytes(magic);
    formats::append_fixed(bytes, std::uint64_t{magic.size() + 14 + body.size()});
    bytes.append(2, '\0').append(body);
    formats::append_fixed(bytes, formats::Crc32c().add(formats::bytes_in(bytes)).value());
    return bytes;
  };
  ByteReader in(input);
  std::string manifest(text_in(in.blob()));
  const std::string node = framed("\x0c\xdb\x20\xde", text_in(in.blob()));
  formats::append_varint(manifest, node.size());
  manifest = framed("\x0c\xdb\x3a\x2a", manifest + "\1");
  const auto values = formats::orbax::read_ocdbt([&](const std::string& name) {
    return Blob::of_text(name == formats::orbax::kManifest ? manifest : node);
  });
  (void)values("ab").value_or(Blob()).start(UINT16_MAX);
}

Bytes seed_ocdbt() {
  using namespace std::string_view_literals;
  // One file and one version; and then a value in the leaf, and a value in the file.
  return blobs_in_a_row({formats::bytes_in("0123456789abcdef\0\1\1\4\0\1\1\0d\1\1\0\0\0"sv),
                         formats::bytes_in("\0\1\1\0d\2\1\1\1ab\1\2\0\1\0\3x"sv)});
}

/// The names of a model folder's files, one on each line.
void fuzz_model_folder(ByteView input) {
  std::vector<FolderEntry> files;
  std::istringstream lines{std::string(text_in(input))};
  for (std::string name; std::getline(lines, name);) {
    files.push_back({name, name.size() << 21U});
  }
  (void)formats::huggingface::layout_of("folder", files, "fp16", std::nullopt);
}

Bytes seed_model_folder() {
  return formats::copy_of(
      "model_index.json\nunet/model.safetensors.index.fp16.json\n"
      "unet/model.fp16-00001-of-00002.safetensors\nvae/pytorch_model.bin\nold/trainer_state.json\n"
      "vae/adapter_model.bin");
}

}  // namespace

FuzzTargets foreign_container_targets() {
  return {
      {"dcp", folder_target<formats::dcp::kConverter, kDcp>()},
      {"deepspeed-2", folder_target<formats::deepspeed::kConverter, kZero2>()},
      {"deepspeed-3", folder_target<formats::deepspeed::kConverter, kZero3>()},
      {"model-folder", {fuzz_model_folder, seed_model_folder}},
      {"npy", {fuzz_arrays, seed_arrays}},
      {"npz", {fuzz_file<formats::npz::kConverter>, [] { return seed_zip("torch/arrays.npz"); }}},
      {"ocdbt", {fuzz_ocdbt, seed_ocdbt}},
      {"orbax-database", folder_target<formats::orbax::kConverter, kOrbaxDatabase>()},
      {"orbax-files", folder_target<formats::orbax::kConverter, kOrbaxFiles>()},
      {"torch-bundle",
       {fuzz_file<formats::torch::kConverter>, [] { return seed_zip("torch/bundle.zip"); }}},
      {"torch-script",
       {fuzz_file<formats::torch::kConverter>, [] { return seed_zip("torch/script.pt"); }}},
  };
}

}  // namespace ckptdb::test
