// The containers and the threads that the rest of the engine builds on.

#include <atomic>
#include <map>
#include <random>
#include <set>
#include <stdexcept>
#include <thread>

#include "core/flat_map.hpp"
#include "core/machine.hpp"
#include "core/names.hpp"
#include "core/workers.hpp"
#include "support/catch.hpp"
#include "support/helpers.hpp"

namespace ckptdb::test {
namespace {

struct FewHashes {
  std::size_t operator()(std::uint64_t key) const { return key % 7; }
};

template <typename Hasher>
void check_against_std_map(std::size_t expected) {
  engine::FlatMap<std::uint64_t, int, Hasher> flat(expected);
  std::map<std::uint64_t, int> model;
  CHECK(flat.empty());
  std::mt19937_64 random(expected);
  for (int value = 0; value < 1500; ++value) {
    const std::uint64_t key = random() % 1000;
    const auto [place, is_new] = model.try_emplace(key, value);
    REQUIRE(std::pair<int, bool>(flat.try_emplace(key, value)) == std::pair(place->second, is_new));
  }
  for (std::uint64_t key = 0; key < 1000; ++key) {
    if (model.contains(key)) {
      REQUIRE(flat.find(key) == &flat.at(key));
      REQUIRE(flat.at(key) == model.at(key));
    } else {
      REQUIRE(flat.find(key) == nullptr);
      REQUIRE_THROWS_AS(flat.at(key), std::out_of_range);
    }
  }
}

TEST_CASE("a flat map holds what std::map does, as it grows and when hashes collide") {
  const std::size_t expected = GENERATE(0U, 3U, 2000U);
  check_against_std_map<std::hash<std::uint64_t>>(expected);
  check_against_std_map<FewHashes>(expected);
}

TEST_CASE("a number has a digit, and at most one sign and one point") {
  for (const char* number : {"0", "-12", "+1.5", ".5", "5."}) {
    CHECK(engine::looks_like_number(number));
  }
  for (const char* text : {"", "-", ".", "1.2.3", "--1", "1e5", "v1", "1 "}) {
    CHECK_FALSE(engine::looks_like_number(text));
  }
}

/// Runs batches that each ask for `wanted` threads, and then wait until `awaited` batches have
/// begun, or for a minute. Returns how many threads took part.
std::size_t threads_after_growing(unsigned chosen, unsigned wanted, unsigned awaited) {
  const Progress none;
  engine::Workers workers(chosen, none, 2);
  const std::vector<std::uint64_t> jobs(std::size_t{4} * wanted, std::uint64_t{1} << 30U);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  std::atomic<std::size_t> begun = 0;
  std::mutex mutex;
  std::set<std::thread::id> threads;
  workers.run(jobs, [&](engine::Batch batch) {
    workers.grow_to(wanted);
    begun += batch.last - batch.first;
    while (begun < awaited && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    }
    const std::scoped_lock lock(mutex);
    threads.insert(std::this_thread::get_id());
  });
  CHECK(begun == jobs.size());
  return threads.size();
}

TEST_CASE("workers grow in the middle of a run, unless the user has chosen their number") {
  const unsigned wanted = engine::usable_cores() + 5;
  CHECK(threads_after_growing(0, wanted, wanted) == wanted);
  CHECK(threads_after_growing(2, wanted, 2) == 2);
}

}  // namespace
}  // namespace ckptdb::test
