// Packed pages: planes, the codec, and stores that hold them.

#include "codec/packing.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "codec/hash.hpp"
#include "codec/vector_loops.hpp"
#include "support/catch.hpp"
#include "support/drift.hpp"
#include "support/inside.hpp"
#include "support/instruction_sets.hpp"
#include "support/read_counter.hpp"

#ifdef CKPTDB_HIGHWAY
#include <hwy/targets.h>
#endif

namespace ckptdb::test {
namespace {

TEST_CASE("planes are the same with any instructions, and join into their words") {
  std::mt19937_64 random(1);
  for (int round = 0; round < 200; ++round) {
    const engine::WordForm form{std::uint64_t{1} << random() % 4, random() % 2 == 0};
    const std::size_t count = 1 + random() % 300;
    const Bytes words = random_bytes(form.size * count, random());
    Bytes expected(words.size());
    engine::Planes planes{};
    for (std::size_t at = 0; at < words.size(); ++at) {
      const std::size_t byte = at % form.size;
      const std::byte below = words[at - byte + (byte + form.size - 1) % form.size];
      expected[byte * count + at / form.size] =
          form.is_rotated ? words[at] << 1 | below >> 7 : words[at];
      planes[byte] = &expected[byte * count];
    }
    with_each_instruction_set([&] {
      Bytes found(words.size());
      engine::split_planes(words, form, found.data());
      REQUIRE(same_bytes(found, expected));
      engine::join_planes(planes, form, found);
      REQUIRE(same_bytes(found, words));
    });
  }
}

TEST_CASE("differences are the same with any instructions, and add up to their words") {
  std::mt19937_64 random(3);
  for (int round = 0; round < 100; ++round) {
    const std::uint64_t width = std::uint64_t{1} << random() % 4;
    const std::size_t count = 1 + random() % 300;
    const Bytes base = random_bytes(width * count, random());
    const Bytes words = random_bytes(width * count, random());
    Bytes expected(words.size());
    engine::Planes planes{};
    for (std::size_t at = 0; at < count; ++at) {
      std::uint64_t before = 0;
      std::uint64_t after = 0;
      std::memcpy(&before, &base[at * width], width);
      std::memcpy(&after, &words[at * width], width);
      const bool is_negative = ((after - before) >> (8 * width - 1) & 1U) != 0;
      const std::uint64_t zigzag = is_negative ? 2 * (before - after) - 1 : 2 * (after - before);
      for (std::size_t byte = 0; byte < width; ++byte) {
        expected[byte * count + at] = static_cast<std::byte>(zigzag >> (8 * byte));
        planes[byte] = &expected[byte * count];
      }
    }
    with_each_instruction_set([&] {
      Bytes found(words.size());
      engine::split_planes(words, {width}, found.data(), base.data());
      REQUIRE(same_bytes(found, expected));
      found = base;
      engine::join_planes(planes, {width}, found, found.data());
      REQUIRE(same_bytes(found, words));
    });
  }
}

TEST_CASE("a streamed copy and its hash are right with any instructions, at any alignment") {
  std::mt19937_64 random(4);
  for (int round = 0; round < 100; ++round) {
    const Bytes bytes = random_bytes(1 + random() % (1U << random() % 14), random());
    const std::size_t margin = random() % 128;
    Bytes expected(margin + bytes.size() + 64);
    std::ranges::copy(bytes, &expected[margin]);
    with_each_instruction_set([&] {
      Bytes found(expected.size());
      REQUIRE(engine::hash_and_stream(bytes, &found[margin]) == engine::hash_of(bytes));
      REQUIRE(same_bytes(found, expected));
    });
  }
}

#ifdef CKPTDB_HIGHWAY
TEST_CASE("a processor with vectors uses them") {
  const Bytes words(256);
  Bytes planes(words.size());
  const bool has_vectors = (hwy::SupportedTargets() & (HWY_SSSE3 | HWY_NEON)) != 0;
  const std::size_t done = engine::vector_loops().split(words, {2}, planes.data(), nullptr);
  CHECK((done == 128 || !has_vectors));
}
#endif

TEST_CASE("floats shrink by their exponents, and noise is left as it is") {
  std::mt19937_64 random(2);
  std::vector<float> weights(kPage / 4);
  std::ranges::generate(weights, [&] { return std::normal_distribution(0.F, 0.02F)(random); });
  const auto page = std::as_bytes(std::span(weights));
  engine::Packer packer;
  const auto packed = packer.pack(page, {4, true}).value();
  CHECK(packed.size() < kPage * 84 / 100);
  Bytes found(kPage);
  engine::apply_packed(packed, found);
  CHECK(same_bytes(found, page));
  for (const std::uint64_t size : {std::uint64_t{8}, std::uint64_t{4000}, kPage}) {
    CHECK(!packer.pack(random_bytes(size, 1), {2, false}));
  }
}

TEST_CASE("a packed snapshot is read, sliced, mapped, patched, edited and made raw again") {
  const Scratch scratch;
  const Store store = open_to_append(scratch.path());
  Blobs blobs{{"noise", random_bytes(kPage, 1)}, {"w", nibbles(9 * kPage + 5000, 2)}};
  const SnapshotInfo info = store.save(state_of(blobs), {.encoding = Encoding::Packed});
  CHECK(info.bytes_written < 6 * kPage);
  CHECK(pages_in(scratch.path(), 1)[0].is_raw());
  const Snapshot snapshot = store.snapshot();
  CHECK(holds(snapshot, blobs));
  CHECK(same_bytes(snapshot.map("w").bytes(), blobs["w"]));
  {
    Bytes part(10);
    const ReadCounter reads;
    snapshot.read("w", {{kPage, kPage + 10}}, part);
    CHECK(same_bytes(part, std::span(blobs["w"]).subspan(kPage, 10)));
    CHECK(reads.bytes() < kPage * 6 / 10);
  }

  blobs["w"][7] ^= std::byte{1};
  CHECK(store.save(state_of(blobs), {.encoding = Encoding::Packed}).bytes_written < 5000);
  CHECK(holds(store.snapshot(), blobs));

  const Transaction edit = store.edit({.private_memory_budget = 0});
  const auto bytes = edit.tensor("w").bytes();
  bytes[kPage] = blobs["w"][kPage] ^= std::byte{1};
  CHECK(holds(store.snapshot(edit.commit({.encoding = Encoding::Packed})), blobs));
  CHECK(private_bytes_in(bytes) == 0);

  store.save(state_of(blobs), {.branch = "raw", .parent = 1, .encoding = Encoding::Raw});
  CHECK(std::ranges::all_of(pages_in(scratch.path(), 4), &engine::Page::is_raw));
  CHECK(store.verify().ok());
}

TEST_CASE("damage to a packed page gives the right data or a Corruption error") {
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  const Blobs blobs{{"w", nibbles(600, 1)}};
  store.save(state_of(blobs), {.encoding = Encoding::Packed});
  const engine::Layer layer = pages_in(scratch.path(), 1)[0].layers[0];
  REQUIRE(layer.codec == engine::Codec::Packed);
  const fs::path segment = files_in(scratch / "segments")[0];
  for (std::uint64_t at = layer.extent.offset; at < layer.extent.end(); ++at) {
    flip_bit(segment, at, at % 8);
    bool is_right = false;
    const auto error = error_of([&] { is_right = holds(store.snapshot(), blobs); });
    REQUIRE((error ? error->code() == ErrorCode::Corruption : is_right));
    flip_bit(segment, at, at % 8);
  }
}

}  // namespace
}  // namespace ckptdb::test
