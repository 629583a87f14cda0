// Finding the changed words of a page, and the two codecs that store them.

#include <algorithm>
#include <cstring>
#include <random>
#include <set>

#include "codec/patch.hpp"
#include "support/catch.hpp"
#include "support/drift.hpp"
#include "support/instruction_sets.hpp"

namespace ckptdb::test {
namespace {

constexpr engine::PatchLimits kNoLimits{4 * kPage, kPage};

std::uint64_t word_at(const Bytes& bytes, std::uint64_t width, std::uint64_t at) {
  std::uint64_t word = 0;
  std::memcpy(&word, &bytes[at * width], width);
  return word;
}

/// Adds differences of either sign, and of up to `bits` bits, to `count` words.
void add_to_words(Bytes& bytes, std::uint64_t width, std::uint64_t count, std::uint64_t bits,
                  std::mt19937_64& random) {
  for (; count > 0; --count) {
    const std::uint64_t at = random() % (bytes.size() / width);
    const std::uint64_t size = 1 + (random() >> (63 - random() % bits));
    const std::uint64_t word = word_at(bytes, width, at) + (random() % 2 == 0 ? size : 0 - size);
    std::memcpy(&bytes[at * width], &word, width);
  }
}

TEST_CASE("a comparison finds just the words that differ, with any instructions") {
  std::mt19937_64 random(1);
  engine::ChangeFinder finder;
  for (int round = 0; round < 300; ++round) {
    const std::uint64_t width = std::uint64_t{1} << random() % 4;
    const Bytes before = random_bytes(width * (1 + random() % 3000), random());
    Bytes after = before;
    scatter(after, random() % 40, 1 + random() % 20, random);
    after[random() % after.size()] ^= std::byte{0x80};
    std::vector<std::uint32_t> positions;
    std::vector<std::uint64_t> differences;
    for (std::uint32_t at = 0; at < before.size() / width; ++at) {
      if (const auto change = word_at(after, width, at) - word_at(before, width, at); change != 0) {
        positions.push_back(at);
        differences.push_back(change & (UINT64_MAX >> (64 - 8 * width)));
      }
    }
    with_each_instruction_set([&] {
      REQUIRE(!finder.find(before, after, width, positions.size() - 1));
      const engine::Changes found = finder.find(before, after, width, positions.size()).value();
      REQUIRE(std::ranges::equal(found.positions, positions));
      REQUIRE(std::ranges::equal(found.differences, differences));
    });
  }
}

TEST_CASE("a patch turns one page into the other, and is the same with any instructions") {
  std::mt19937_64 random(2);
  engine::PatchEncoder encoder;
  std::set<std::pair<engine::Codec, std::uint64_t>> met;
  for (int round = 0; round < (is_long_run() ? 40'000 : 400); ++round) {
    const std::uint64_t width = std::uint64_t{1} << random() % 4;
    const Bytes before = random_bytes(width * (1 + random() % 6000), random());
    Bytes after = before;
    if (round % 3 != 0) {
      add_to_words(after, width, random() % (1U << random() % 13), 1 + random() % 64, random);
    }
    if (round % 3 != 1) {
      scatter(after, random() % (1U << random() % 10), 1 + random() % (1U << random() % 8), random);
    }
    const auto [codec, bytes] = encoder.encode(before, after, width, kNoLimits).value();
    const engine::Codec chosen = codec;
    const Bytes patch(bytes.begin(), bytes.end());
    met.emplace(chosen, width);
    REQUIRE(!encoder.encode(before, after, width, {patch.size() - 1, kPage}));
    with_each_instruction_set([&] {
      REQUIRE(same_bytes(encoder.encode(before, after, width, kNoLimits).value().bytes, patch));
      for (const bool is_cold : {false, true}) {
        Bytes page = before;
        engine::apply_patch({chosen, patch}, page, {.is_cold = is_cold});
        REQUIRE(same_bytes(page, after));
      }
    });
  }
  CHECK(met.size() == 8);
}

TEST_CASE("the coder takes differences of every size, and gaps as wide as a page") {
  std::mt19937_64 random(3);
  engine::ChangeFinder finder;
  engine::PatchCoder coder;
  for (std::uint64_t round = 0; round < 256; ++round) {
    const std::uint64_t width = std::uint64_t{1} << round % 4;
    Bytes page(round % 5 == 0 ? kPage : 4096);
    Bytes after = page;
    add_to_words(after, width, 1U << random() % 9, 1 + round / 4, random);
    after.back() |= std::byte{0x80};
    engine::ByteWriter patch;
    coder.write(finder.find(page, after, width, kPage).value(), patch);
    engine::apply_patch({engine::Codec::CodedPatch, patch.bytes()}, page);
    REQUIRE(same_bytes(page, after));
  }
}

TEST_CASE("small changes to one 16-bit word in 100 take under 1.5 bytes each") {
  std::mt19937_64 random(4);
  const Bytes before = random_bytes(kPage, 1);
  Bytes after = before;
  add_to_words(after, 2, kPage / 200, 1, random);
  engine::PatchEncoder encoder;
  CHECK(encoder.encode(before, after, 2, kNoLimits).value().bytes.size() < kPage / 200 * 3 / 2);
}

TEST_CASE("a patch reports each 64th of the page that it changes") {
  std::mt19937_64 random(5);
  engine::PatchEncoder encoder;
  for (int round = 0; round < 100; ++round) {
    Bytes page(64 * 1024);
    Bytes after = page;
    round % 2 == 0 ? add_to_words(after, 4, 1 + random() % 60, 1, random)
                   : scatter(after, 1 + random() % 5, 1 + random() % 5000, random);
    std::uint64_t changed = 0;
    for (std::size_t at = 0; at < after.size(); ++at) {
      changed |= after[at] != std::byte{0} ? std::uint64_t{1} << at / 1024 : 0;
    }
    std::uint64_t written = 0;
    engine::apply_patch(encoder.encode(page, after, 4, kNoLimits).value(), page,
                        {.written = &written});
    REQUIRE(same_bytes(page, after));
    REQUIRE((changed & ~written) == 0);
  }
}

}  // namespace
}  // namespace ckptdb::test
