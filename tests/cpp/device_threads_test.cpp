// Many threads, two devices and a ring that is too small for them, as ThreadSanitizer sees them.

#include <thread>

#include "ckptdb/internal/binding.hpp"
#include "support/catch.hpp"
#include "support/drift.hpp"
#include "support/intercepting_file_system.hpp"
#include "support/simulated_gpu.hpp"

namespace ckptdb::test {
namespace {

TEST_CASE("saves and parts from devices have the values of their calls, under any budget") {
  const auto budget = GENERATE(as<std::optional<std::uint64_t>>{}, std::nullopt, 0, 8 * kPage);
  SimulatedGpu gpu(simulated(8U << 20U));
  const Scratch scratch(Scratch::kInMemory);
  const Store store =
      Store::open(scratch.path(), {.mode = Mode::Append, .threads = 3, .staging_budget = budget});
  Blobs blobs{{"a", random_bytes(33 * kPage, 1)}, {"b", random_bytes(3 * kPage + 5, 2)}};
  const auto on_device = [&](const char* name, int ordinal) {
    return gpu.place(tensor_over(blobs[name]), ordinal);
  };

  const Blobs first = blobs;
  const PendingSave pending =
      store.save_async(Dict{{"a", on_device("a", 0)}, {"b", on_device("b", 1)}});
  nudge(blobs["a"], 3);
  nudge(blobs["b"], 4);
  CHECK(holds(store.snapshot(pending.get()), first));

  const Blobs second = blobs;
  const PartNames names{"a", "b"};
  const auto parts = BindingAccess::stage_parts(
      store, {{"a", {0}, on_device("a", 0)}, {"b", {0}, on_device("b", 1)}}, {});
  constexpr std::size_t kSecond = 1;
  CHECK(same_bytes(parts->digests({&kSecond, 1}).at(0), digest_of(tensor_over(blobs["b"]))));
  JointCommit commit = store.begin_commit();
  Bytes receipt;
  std::jthread writer([&] { receipt = parts->write(commit.ticket(), names); });
  parts->capture(names, {});
  nudge(blobs["a"], 5);
  writer.join();
  parts->finish();
  Dict outline;
  for (const auto& [name, bytes] : blobs) {
    outline.emplace_back(name, TensorInfo{.name = name, .shape = {bytes.size()}});
  }
  CHECK(holds(store.snapshot(commit.publish(outline, {&receipt, 1})), second));
}

TEST_CASE("a table that is staged while the writer runs is handed over only once it has arrived") {
  SimulatedGpu gpu;
  const Scratch scratch(Scratch::kInMemory);
  const Store store = Store::open(
      scratch.path(), {.mode = Mode::Append, .threads = 1, .staging_budget = 16 * kPage});
  Blobs blobs;
  for (std::uint64_t at = 0; at < 12; ++at) {
    blobs[std::to_string(at)] = random_bytes(4 * kPage, at);
  }
  // A slow disk, so that the caller gets the room that the writer frees.
  const InterceptingFileSystem slow([](Call call) {
    std::this_thread::sleep_for(std::chrono::milliseconds(call == Call::Write ? 10 : 0));
    return 0;
  });
  CHECK(holds(store.snapshot(store.save_async(gpu.place(blobs)).get()), blobs));
}

}  // namespace
}  // namespace ckptdb::test
