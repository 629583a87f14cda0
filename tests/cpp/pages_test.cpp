// What a save writes, what a read touches, and what is mapped.

#include <algorithm>
#include <fstream>
#include <sstream>

#include "io/file_system.hpp"
#include "support/catch.hpp"
#include "support/helpers.hpp"
#include "support/read_counter.hpp"

namespace ckptdb::test {
namespace {

/// Room for a manifest, page tables and the padding before a page.
constexpr std::uint64_t kOverhead = 80'000;

bool is_backed_by_a_segment(const std::byte* address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::istringstream(line) >> std::hex >> start >> dash >> end;
    if (const auto at = reinterpret_cast<std::uintptr_t>(address); start <= at && at < end) {
      return line.find("/segments/") != std::string::npos;
    }
  }
  return false;
}

TEST_CASE("a save writes only the pages that changed") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path(), GENERATE(1U, 20U));
  Blobs blobs{{"large", random_bytes(100 * kPage + 5, 1)}, {"small", random_bytes(1000, 2)}};
  const Blobs first = blobs;
  const std::uint64_t whole = store.save(state_of(blobs)).bytes_written;
  CHECK(whole > 100 * kPage);
  CHECK(whole == bytes_in(scratch / "segments") + bytes_in(scratch / "snapshots"));

  const auto segments = files_in(scratch / "segments");
  CHECK(store.save(state_of(blobs)).bytes_written < 2000);
  CHECK(files_in(scratch / "segments") == segments);

  std::ranges::copy(random_bytes(kPage, 3), blobs["large"].begin() + 40 * kPage);
  const std::uint64_t written = store.save(state_of(blobs)).bytes_written;
  CHECK(written > kPage);
  CHECK(written < kPage + kOverhead);
  CHECK(store.save(state_of(blobs), {.full = true}).bytes_written > 100 * kPage);

  CHECK(holds(store.snapshot(2), first));
  CHECK(holds(store.snapshot(3), blobs));
  CHECK(files_in(scratch / "leases").empty());
}

TEST_CASE("equal content is stored once, under any name, and is not tied") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Bytes content = random_bytes(40 * kPage, 1);
  const Blobs twins{{"a", content}, {"b", content}};
  CHECK(store.save(state_of(twins)).bytes_written < content.size() + 3 * kOverhead);
  CHECK(store.snapshot().tensor("b").tied_to == "b");
  CHECK(holds(store.snapshot(), twins));

  Blobs renamed{{"c", content}};
  CHECK(store.save(state_of(renamed)).bytes_written < 2000);
  renamed["c"].resize(41 * kPage, std::byte{1});
  CHECK(store.save(state_of(renamed)).bytes_written < kPage + kOverhead);
  CHECK(holds(store.snapshot(), renamed));
}

TEST_CASE("zero pages take no space") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  Blobs blobs{{"zeros", Bytes(50 * kPage + 1)}, {"almost", Bytes(3 * kPage)}};
  blobs["almost"][kPage + 77] = std::byte{1};
  CHECK(store.save(state_of(blobs)).bytes_written < kPage + kOverhead);
  Bytes dirty(50 * kPage + 1, std::byte{9});
  store.snapshot().read("zeros", {}, dirty);
  CHECK(same_bytes(dirty, blobs["zeros"]));
  CHECK(same_bytes(store.snapshot().map("almost").bytes(), blobs["almost"]));
}

TEST_CASE("a slice reads only its pages, and one name only its part of the manifest") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Bytes matrix = random_bytes(64 * kPage, 1);
  Dict state{{"matrix", Tensor::view(DType::UInt8, {64, kPage}, matrix)}};
  for (int at = 0; at < 5000; ++at) {
    state.emplace_back("filler" + std::to_string(at), Tensor{.shape = {0}});
  }
  store.save(state);
  REQUIRE(bytes_in(scratch / "snapshots") > 100'000);

  Bytes corners(2);
  const ReadCounter counter;
  store.snapshot().read("matrix", {{1, 64, 62}, {5, 6}}, corners);
  CHECK(counter.bytes() < 2 * kPage + 20'000);
  CHECK((corners == Bytes{matrix[kPage + 5], matrix[63 * kPage + 5]}));
}

TEST_CASE("a read that does not fit writes nothing") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  store.save(state_of({{"w", random_bytes(10, 1)}}));
  const Snapshot snapshot = store.snapshot();
  Bytes out(10);
  const Tensor into = Tensor::view(DType::UInt8, {10}, std::span(out));
  const auto read_both = [&](const ReadRequest& second) {
    snapshot.read(std::vector<ReadRequest>{{"w", into}, second});
  };
  CHECK(fails(ErrorCode::OutOfRange, "1:11:1", [&] { read_both({"w", into, {{1, 11}}}); }));
  CHECK(fails(ErrorCode::OutOfRange, "'w'", [&] { read_both({"w", into, {{0, 10, 0}}}); }));
  CHECK(fails(ErrorCode::OutOfRange, "too many", [&] {
    read_both({"w", into, {{0, 1}, {0, 1}}});
  }));
  CHECK(fails(ErrorCode::InvalidArgument, "uint8 [9]", [&] { read_both({"w", into, {{1, 10}}}); }));
  CHECK(fails(ErrorCode::InvalidArgument, "read-only", [&] {
    read_both({"w", tensor_over(out)});
  }));
  CHECK(fails(ErrorCode::NotFound, "'v'", [&] { read_both({"v", into}); }));
  CHECK(same_bytes(out, Bytes(10)));
}

TEST_CASE("large reads land right at any alignment") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Bytes content = random_bytes(36 * kPage + GENERATE(0U, 3U, 2049U), 1);
  store.save(tensor_over(content));
  for (const std::size_t shift : {0U, 1U, 48U, 63U}) {
    Bytes padded(content.size() + 64);
    store.snapshot().read("", {}, std::span(padded).subspan(shift, content.size()));
    Bytes expected(padded.size());
    std::copy(content.begin(), content.end(), expected.data() + shift);
    CHECK(same_bytes(padded, expected));
  }
}

TEST_CASE("a tensor streams in order whatever its shape") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Bytes content = random_bytes(std::uint64_t{2} * 35'000'000, 1);
  store.save(Dict{{"long rows", Tensor::view(DType::Int16, {2, 17'500'000}, content)},
                  {"short rows", Tensor::view(DType::Int16, {1, 5'000'000, 7}, content)}});
  for (const std::string& name : store.snapshot().names()) {
    Bytes streamed;
    store.snapshot().stream(name, [&](std::span<const std::byte> piece) {
      CHECK(piece.size() <= std::size_t{32} << 20U);
      streamed.insert(streamed.end(), piece.begin(), piece.end());
    });
    CHECK(same_bytes(streamed, content));
  }
}

TEST_CASE("a mapping is the file's own pages, private, and outlives its snapshot") {
  const Scratch scratch;
  Blobs blobs{{"w", random_bytes(24 * kPage + 100, 1)},
              {"one page", random_bytes(50'001, 2)},
              {"tiny", random_bytes(3, 3)},
              {"empty", {}}};
  open_to_append(scratch.path()).save(state_of(blobs));
  std::ranges::copy(random_bytes(kPage, 4), blobs["w"].begin() + 10 * kPage);
  open_to_append(scratch.path()).save(state_of(blobs));

  for (const auto& entry : blobs) {
    const Mapping mapping = Store::open(scratch.path()).snapshot().map(entry.first);
    CHECK(mapping.info().name == entry.first);
    CHECK(same_bytes(mapping.bytes(), entry.second));
    CHECK(reinterpret_cast<std::uintptr_t>(mapping.bytes().data()) % 64 == 0);
    if (entry.second.size() > 1000) {
      CHECK(is_backed_by_a_segment(&mapping.bytes().front()));
      CHECK(is_backed_by_a_segment(&mapping.bytes().back()));
    }
    std::ranges::fill(mapping.bytes(), std::byte{7});
  }
  CHECK(holds(Store::open(scratch.path()).snapshot(), blobs));
}

TEST_CASE("damage is named by a copy, and by a mapping that is verified") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Blobs blobs{{"w", random_bytes(8 * kPage, 1)}};
  store.save(state_of(blobs));
  const Snapshot snapshot = store.snapshot();
  const fs::path segment = files_in(scratch / "segments").at(0);
  flip_bit(segment, 4 * kPage);

  const char* where = "'w' in snapshot 1";
  CHECK(snapshot.map("w").bytes().size() == 8 * kPage);
  CHECK(fails(ErrorCode::Corruption, where, [&] { (void)read_all(snapshot, "w"); }));
  CHECK(fails(ErrorCode::Corruption, where, [&] { (void)snapshot.map("w", {.verify = true}); }));
  CHECK(fails(ErrorCode::Corruption, where, [&] { (void)snapshot.map("w"); }));
  Bytes intact(10);
  snapshot.read("w", {{0, 10}}, intact);
  CHECK(same_bytes(intact, std::span(blobs.at("w")).first(10)));

  fs::resize_file(segment, 2 * kPage);
  CHECK(fails(ErrorCode::Corruption, "cut short", [&] { (void)snapshot.map("w"); }));
  store.save(state_of(blobs));
  CHECK(holds(store.snapshot(), blobs));
}

TEST_CASE("a save that is stopped leaves nothing behind") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path(), GENERATE(1U, 4U));
  store.save(1);
  const auto files = files_in(scratch.path());
  const Bytes content = random_bytes(100 * kPage, 1);
  const auto stop = [] { throw Error(ErrorCode::Conflict, "stop"); };

  const SaveOptions options{.progress = [&](std::uint64_t, std::uint64_t) { stop(); }};
  CHECK(fails(ErrorCode::Conflict, "stop", [&] { store.save(tensor_over(content), options); }));
  const ByteSource failing = [&](std::uint64_t offset, std::span<std::byte> out) {
    if (offset > 60 * kPage) {
      stop();
    }
    std::copy_n(content.data() + offset, out.size(), out.data());
  };
  CHECK(fails(ErrorCode::Conflict, "stop",
              [&] { store.save(Tensor{.shape = {content.size()}, .data = failing}); }));
  CHECK(files_in(scratch.path()) == files);
}

TEST_CASE("a tensor that changes during its save is not committed") {
  /// Changes the end of the tensor once it has been hashed and its start is being written.
  struct Meddler : engine::FileSystem {
    Bytes content = random_bytes(30 * kPage, 1);
    ssize_t write(int descriptor, const void* data, std::size_t size, off_t offset) override {
      content.back() = std::byte{0};
      return FileSystem::write(descriptor, data, size, offset);
    }
  } meddler;
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const engine::ScopedFileSystem installed(meddler);
  CHECK(fails(ErrorCode::Conflict, "'w' changed", [&] {
    store.save(Dict{{"w", tensor_over(meddler.content)}});
  }));
  CHECK(store.snapshots().empty());
}

TEST_CASE("attachments are shared, carried on, and kept inside a folder") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  const Bytes vocabulary = random_bytes(3 * kPage, 1);
  store.save(1, {.attachments = Attachments{{"tokenizer/vocab", tensor_over(vocabulary)}}});
  CHECK(store.save(2).bytes_written < 1000);
  CHECK(same_bytes(store.snapshot().attachment("tokenizer/vocab"), vocabulary));
  CHECK(store.save(3, {.full = true}).bytes_written > vocabulary.size());
  const Tensor note = tensor_over(vocabulary);
  using Files = std::vector<std::string>;
  store.save(4, {.attachments = Attachments{{"a", note}, {"z/a", note}}});
  CHECK(store.snapshot().attachments() == Files{"a", "tokenizer/vocab", "z/a"});
  // A file takes the place of a folder, and a folder that of a file.
  store.save(4, {.attachments = Attachments{{"a/b", note}, {"z", note}}});
  CHECK(store.snapshot().attachments() == Files{"a/b", "tokenizer/vocab", "z"});
  store.save(4, {.drop_attachments = {"tok*", "z"}});
  CHECK(store.snapshot().attachments() == Files{"a/b"});
  store.save(4, {.attachments = Attachments()});
  CHECK(store.snapshot().attachments().empty());

  for (const char* name : {"", ".", "..", "../x", "a/../../x", "/etc/x", "a//b", "a/", "./a"}) {
    const SaveOptions options{.attachments = Attachments{{name, tensor_over(vocabulary)}}};
    CHECK(fails(ErrorCode::InvalidArgument, "attachment", [&] { store.save(5, options); }));
  }
}

}  // namespace
}  // namespace ckptdb::test
