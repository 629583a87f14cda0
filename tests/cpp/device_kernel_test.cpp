// The kernel's own source, run on the CPU against xxHash and the host's strided copy.

#include <algorithm>
#include <numeric>
#include <random>

#include "core/shape.hpp"
#include "core/strided_copy.hpp"
#include "device/gather.hpp"
#include "device/transfer.hpp"
#include "support/catch.hpp"
#include "support/drift.hpp"
#include "support/simulated_gpu.hpp"

namespace ckptdb::test {
namespace {

using engine::DeviceTensor;
using engine::DeviceTransfer;
using engine::PageDigest;

TEST_CASE("the kernel's hash is xxHash's at every length and alignment") {
  SimulatedGpu gpu;
  const Bytes bytes = random_bytes(kPage + 32, 1);
  std::vector<std::uint64_t> lengths(2200);
  std::iota(lengths.begin(), lengths.end(), 1);
  std::mt19937_64 random(2);
  for (std::uint64_t at = 0; at < 70; ++at) {
    lengths.insert(lengths.end(), {kPage - at, 1 + random() % kPage});
  }
  std::vector<std::pair<std::span<const std::byte>, PageDigest>> runs;
  runs.reserve(2 * lengths.size());
  DeviceTransfer transfer;
  for (const std::uint64_t length : lengths) {
    for (const std::uint64_t start : {std::uint64_t{0}, 1 + random() % 15}) {
      auto& [run, digest] =
          runs.emplace_back(std::span(bytes).subspan(start, length), PageDigest());
      transfer.hash(DeviceTensor(gpu.place(Tensor::view(DType::UInt8, {length}, run))), 0, length,
                    digest);
    }
  }
  transfer.finish();
  for (const auto& [run, digest] : runs) {
    if (digest != PageDigest::of(run, DType::UInt8)) {
      FAIL(run.size() << " bytes at " << run.data() - bytes.data());
    }
  }
  CHECK(SimulatedGpu::take("from_device") == runs.size() * sizeof(PageDigest));
}

/// A view with padding, permuted dimensions and perhaps negative strides, whose items are apart.
struct RandomView {
  explicit RandomView(DType dtype, std::mt19937_64& random) {
    const std::size_t rank = random() % 5;
    std::vector<std::size_t> order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    Shape shape(rank);
    Strides strides(rank);
    std::uint64_t extent = item_size(dtype);
    std::uint64_t start = random() % 3 == 0 ? random() % 16 : 0;
    for (const std::size_t dim : order) {
      shape[dim] = 1 + random() % 13;
      extent *= random() % 3 == 0 ? 2U : 1U;
      const bool is_reversed = random() % 5 == 0;
      strides[dim] = static_cast<std::int64_t>(extent) * (is_reversed ? -1 : 1);
      start += is_reversed ? extent * (shape[dim] - 1) : 0;
      extent *= shape[dim];
    }
    memory = random_bytes(extent + 16, random());
    tensor = {dtype, shape, Memory{&memory[start], strides}};
  }

  [[nodiscard]] Bytes items() const {
    Bytes bytes(byte_size(tensor.dtype, tensor.shape));
    engine::gather(tensor, 0, bytes);
    return bytes;
  }

  Bytes memory;
  Tensor tensor;
};

TEST_CASE("the kernel reads, hashes, writes and patches any view of every dtype") {
  SimulatedGpu gpu;
  std::mt19937_64 random(GENERATE(range(1U, is_long_run() ? 100U : 5U)));
  for (auto dtype = DType::Bool; dtype <= DType::QUInt2X4;
       dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    const RandomView view(dtype, random);
    INFO(engine::describe_type(dtype, view.tensor.shape));
    const DeviceTensor on_device(gpu.place(view.tensor));
    const Bytes original = view.memory;
    const Bytes items = view.items();
    const std::uint64_t offset =
        random() % engine::item_count(view.tensor.shape) * item_size(dtype);
    const auto run =
        std::span(items).subspan(offset).first(std::min(kPage / 48 * 48, items.size() - offset));

    DeviceTransfer transfer;
    Bytes copy(run.size());
    PageDigest digest;
    transfer.download(on_device, offset, copy);
    transfer.hash(on_device, offset, run.size(), digest);
    transfer.finish();
    REQUIRE(same_bytes(copy, run));
    REQUIRE((digest == PageDigest::of(run, dtype)));

    nudge(copy, random());
    engine::ChangeFinder finder;
    transfer.add(on_device, offset, *finder.find(run, copy, engine::word_size(dtype), run.size()));
    transfer.finish();
    REQUIRE(same_bytes(std::span<const std::byte>(view.items()).subspan(offset, run.size()), copy));

    // Writing the run back restores all of the memory, so nothing between the items was touched.
    transfer.upload(on_device, offset, run);
    transfer.finish();
    REQUIRE(same_bytes(view.memory, original));
  }
}

TEST_CASE("a kernel that gets any class of length wrong fails its self-test") {
  const SimulationReset reset;
  const std::int64_t length = GENERATE(1, 4, 9, 17, 129, 241, 1025, 262144);
  simulated_set("wrong_hash_size", length);
  Devices devices(simulated());
  CHECK(fails(ErrorCode::Unsupported, "self-test, with wrong hashes",
              [&] { (void)devices.open(0); }));
  CHECK(simulated_get("pinned") == 0);
  CHECK(simulated_get("allocated") == 0);
}

}  // namespace
}  // namespace ckptdb::test
