// The fuzz targets without a fuzzer: their seeds, and seeded changes to them.

#include <random>

#include "../fuzz/targets.hpp"
#include "support/catch.hpp"
#include "support/helpers.hpp"

namespace ckptdb::test {
namespace {

TEST_CASE("each parser takes its seed, and takes or refuses what is near it") {
  for (const auto& entry : fuzz_targets()) {
    INFO(entry.first);
    const FuzzTarget& target = entry.second;
    REQUIRE_NOTHROW(target.run(target.seed()));
    std::mt19937_64 random(1);
    int refused = 0;
    for (int round = 0; round < 1000; ++round) {
      Bytes input = target.seed();
      for (std::uint64_t changes = 1 + random() % 3; changes > 0; --changes) {
        input[random() % input.size()] =
            static_cast<std::byte>(random() % (round % 2 == 0 ? 4 : 256));
      }
      refused += error_of([&] { target.run(input); }) ? 1 : 0;
    }
    CHECK(refused > 0);
    CHECK(refused < 1000);
  }
}

}  // namespace
}  // namespace ckptdb::test
