// Saves from and reads into the simulated GPU: what crosses, in what order, and what failures do.

#include <algorithm>
#include <array>

#include "support/catch.hpp"
#include "support/drift.hpp"
#include "support/inside.hpp"
#include "support/simulated_gpu.hpp"

namespace ckptdb::test {
namespace {

constexpr std::uint64_t kDigestBytes = 24;
constexpr std::int64_t kRingBuffer = 4 << 20;

struct OnGpu {
  explicit OnGpu(std::uint64_t pages = 4)
      : blobs{{"base", random_bytes(pages * kPage, 1)}, {"small", random_bytes(1000, 2)}} {}

  SnapshotInfo save(bool is_async) {
    const Value state = gpu.place(blobs);
    return is_async ? store.save_async(state).get() : store.save(state);
  }

  Scratch scratch{Scratch::kInMemory};
  Store store = open_to_append(scratch.path());
  SimulatedGpu gpu;
  Blobs blobs;
};

TEST_CASE_METHOD(OnGpu, "only the pages that differ cross, even as scrubbing goes round") {
  const bool is_async = GENERATE(false, true);
  blobs["zeros"] = Bytes(kPage);
  save(is_async);
  CHECK(SimulatedGpu::take("from_device") == 4 * kPage + 1000 + 6 * kDigestBytes);
  for (std::uint64_t step = 0; step < 101; ++step) {
    blobs["small"] = random_bytes(1000, step + 10);
    save(is_async);
    REQUIRE(SimulatedGpu::take("from_device") == 1000 + 6 * kDigestBytes);
  }
  blobs["base"][2 * kPage] ^= std::byte{1};
  CHECK(save(is_async).bytes_written < kPage / 4);
  CHECK(SimulatedGpu::take("from_device") == kPage + 6 * kDigestBytes);
  CHECK(holds(store.snapshot(), blobs));
  CHECK(simulated_get("allocated") == 0);

  // The host gives every page the same hash and sample, and so shares them all.
  const auto pages = pages_in(scratch.path(), store.snapshot().info().id);
  CHECK((pages_in(scratch.path(), store.save_async(state_of(blobs)).get().id) == pages));
}

TEST_CASE_METHOD(OnGpu, "a save waits for the work that the caller has enqueued") {
  const bool is_async = GENERATE(false, true);
  save(is_async);
  Blobs expected = blobs;
  expected["base"] = random_bytes(4 * kPage, 3);
  simulated_write(kCallersStream, device_address(0, blobs["base"].data()), expected["base"].data(),
                  4 * kPage);
  save(is_async);
  CHECK(holds(store.snapshot(), expected));
}

TEST_CASE_METHOD(OnGpu, "a read lands after the caller's work, and before the call returns") {
  save(false);
  const Blobs saved = blobs;
  const Bytes other = random_bytes(4 * kPage, 3);
  std::ranges::fill(blobs["small"], std::byte{0});
  simulated_write(kCallersStream, device_address(0, blobs["base"].data()), other.data(), 4 * kPage);
  store.snapshot().load_into(gpu.place(blobs));
  CHECK((blobs == saved));
  simulated_finish();
  CHECK((blobs == saved));
  CHECK(SimulatedGpu::take("to_device") == 4 * kPage + 1000);
}

TEST_CASE_METHOD(OnGpu, "a page that arrives with another hash fails the save") {
  const bool is_async = GENERATE(false, true);
  if (GENERATE(false, true)) {
    simulated_set("spoiled_copies", 1);
  } else {
    simulated_set("wrong_hash_size", 1000);
  }
  CHECK(fails(ErrorCode::Conflict, "hashed or copied it wrongly", [&] { save(is_async); }));
  CHECK(store.snapshots().empty());
}

TEST_CASE_METHOD(OnGpu, "a failure of any call of the driver fails only that save") {
  const bool is_async = GENERATE(false, true);
  std::int64_t successes = 0;
  for (;; ++successes) {
    simulated_fail("", successes, 719);
    const auto error = error_of([&] { save(is_async); });
    if (!error) {
      break;
    }
    REQUIRE(error->system_error() == ENODEV);
    REQUIRE(store.snapshots().empty());
    // Anything still enqueued would land in a buffer that another transfer has by then.
    REQUIRE(simulated_get("pending") == 0);
  }
  CHECK(successes > 10);
  CHECK(holds(store.snapshot(), blobs));
  CHECK(store.verify().damaged.empty());
}

TEST_CASE("a failure of any call of the driver while a device opens leaves nothing held") {
  const SimulationReset reset;
  const char* call =
      GENERATE("cuInit", "cuDevicePrimaryCtxRetain", "cuMemHostAlloc", "cuModuleLoadData",
               "cuStreamCreateWithPriority", "cuMemAlloc_v2", "cuLaunchKernel");
  simulated_fail(call, 0, 2);
  const auto error = error_of([] { (void)Devices(simulated()).open(0); });
  REQUIRE(error);
  CHECK(error->system_error() == ENOMEM);
  CHECK(simulated_get("pinned") + simulated_get("allocated") + simulated_get("pending") == 0);
}

TEST_CASE("the ring keeps to its budget for all devices, and makes do with what it is granted") {
  const bool is_refused = GENERATE(false, true);
  simulated_set("pinned_limit", is_refused ? kRingBuffer : INT64_MAX);
  SimulatedGpu gpu(is_refused ? simulated() : simulated(kRingBuffer + 5));
  const Scratch scratch(Scratch::kInMemory);
  const Store store = open_to_append(scratch.path());
  const Blobs blobs{{"a", random_bytes(40 * kPage, 1)}, {"b", random_bytes(20 * kPage + 3, 2)}};
  (void)store
      .save_async(Dict{{"a", gpu.place(tensor_over(blobs.at("a")), 0)},
                       {"b", gpu.place(tensor_over(blobs.at("b")), 1)}})
      .get();
  CHECK(holds(store.snapshot(), blobs));
  CHECK(simulated_get("pinned") == kRingBuffer);
}

TEST_CASE_METHOD(OnGpu, "a shared page that has rotted is read from the device again") {
  gpu.is_still_there = GENERATE(true, false);
  damage(scratch.path(), pages_in(scratch.path(), save(true).id)[1].layers[0].extent);
  int failures = 0;
  for (int step = 0; step < 101; ++step) {
    failures += error_of([&] { save(true); }) ? 1 : 0;
  }
  // If the tensor has gone, the save that finds the damage fails, and the next one mends it.
  CHECK(failures == (gpu.is_still_there ? 0 : 1));
  CHECK(holds(store.snapshot(), blobs));
}

TEST_CASE_METHOD(OnGpu, "an update sends only the changed words, to any slice") {
  const DType dtype = GENERATE(DType::BFloat16, DType::Float64);
  const bool is_sliced = GENERATE(false, true);
  const std::uint64_t columns = 4 * kPage / 64 / item_size(dtype);
  Bytes& bytes = blobs["base"];
  const auto save_next = [&] {
    store.save(Dict{{"w", Tensor::view(dtype, {64, columns}, std::span(bytes))}});
    return store.snapshot();
  };
  const Slice slice = is_sliced ? Slice{{3, 60, 2}, {5, 1000}} : Slice{};
  const Shape shape = is_sliced ? Shape{29, 995} : Shape{64, columns};
  Bytes held(byte_size(dtype, shape));
  const std::array requests{
      ReadRequest{"w", gpu.place(Tensor::view(dtype, shape, std::span(held))), slice}};
  const auto holds_slice_of = [&](const Snapshot& snapshot) {
    Bytes expected(held.size());
    snapshot.read("w", slice, expected);
    return same_bytes(held, expected);
  };
  const Snapshot first = save_next();
  first.read(requests);
  CHECK(SimulatedGpu::take("to_device") == held.size());

  Snapshot since = first;
  for (std::uint64_t step = 0; step < 3; ++step) {
    creep(bytes, 500, step);
    const Snapshot head = save_next();
    head.update(requests, std::exchange(since, head));
    CHECK(holds_slice_of(head));
    CHECK(SimulatedGpu::take("to_device") <= 500 * (4 + item_size(dtype)));
  }
  first.update(requests, since);
  CHECK(holds_slice_of(first));
  CHECK(SimulatedGpu::take("from_device") == 0);
}

TEST_CASE_METHOD(OnGpu, "an update is right where the patches are in words of another size") {
  Bytes& bytes = blobs["base"];
  const auto save_as = [&](DType dtype) {
    store.save(
        Dict{{"w", Tensor::view(dtype, {bytes.size() / item_size(dtype)}, std::span(bytes))}});
    return store.snapshot();
  };
  Bytes held = bytes;
  save_as(DType::UInt8);
  const Snapshot since = save_as(DType::Int32);
  creep(bytes, 500, 1);
  save_as(DType::UInt8);
  const Tensor into = gpu.place(Tensor::view(DType::Int32, {kPage}, std::span(held)));
  save_as(DType::Int32).update(std::array{ReadRequest{"w", into}}, since);
  CHECK(same_bytes(held, bytes));
}

}  // namespace
}  // namespace ckptdb::test
