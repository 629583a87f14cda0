#include "device/self_test.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <random>
#include <vector>

#include "core/fail.hpp"
#include "core/shape.hpp"
#include "core/strided_copy.hpp"
#include "core/word_size.hpp"
#include "device/gather.hpp"
#include "device/transfer.hpp"

namespace ckptdb::engine {
namespace {

constexpr std::uint64_t kTestedBytes = kMiB;

/// A tensor within the tested memory.
struct TestView {
  std::uint64_t start;
  DType dtype;
  Shape shape;
  Strides strides;
};

std::vector<TestView> contiguous_views() {
  // Both sides of each length at which XXH3 changes its method, or begins a stripe or a block.
  constexpr std::array<std::uint64_t, 25> kLengths{
      1,   2,   3,   4,   8,   9,    16,   17,   32,    33,    65,     97,    128,
      129, 160, 240, 241, 320, 1024, 1025, 1089, 65536, 65537, 262143, 262144};
  std::vector<TestView> views;
  for (const std::uint64_t length : kLengths) {
    for (const std::uint64_t start : {0U, 1U, 2U, 4U, 8U}) {
      views.push_back({start, DType::UInt8, {length}, {1}});
    }
  }
  return views;
}

/// No two items of one view overlap, so these can be written to.
std::vector<TestView> strided_views() {
  return {{3, DType::UInt8, {101, 7}, {1, 103}},         {2, DType::BFloat16, {256, 512}, {2, 512}},
          {4, DType::Float32, {5, 33, 9}, {4, 200, 20}}, {16, DType::Float64, {64, 32}, {512, 8}},
          {8, DType::Complex128, {31, 3}, {80, 16}},     {0, DType::Float32, {65536}, {4}}};
}

/// Memory on the device, and what the host expects it to hold.
class KernelTest {
 public:
  explicit KernelTest(const std::shared_ptr<const Device>& device)
      : context_(device->context()), access_(device) {
    context_.driver().allocate(&address_, kTestedBytes);
  }
  KernelTest(const KernelTest&) = delete;
  KernelTest& operator=(const KernelTest&) = delete;
  ~KernelTest() { context_.driver().free.unchecked(address_); }

  void run() {
    write({0, DType::UInt8, {kTestedBytes}, {1}});
    for (const TestView& view : strided_views()) {
      write(view);
      add_to(view);
    }
    std::vector<TestView> views = contiguous_views();
    std::ranges::copy(strided_views(), std::back_inserter(views));
    check(views);
  }

 private:
  DeviceTensor on_device(const TestView& view) {
    return {access_, std::bit_cast<const std::byte*>(address_ + view.start), view.dtype, view.shape,
            view.strides};
  }

  Bytes expected_of(const TestView& view) {
    Bytes bytes(byte_size(view.dtype, view.shape));
    gather({view.dtype, view.shape, Memory{&expected_[view.start], view.strides}}, 0, bytes);
    return bytes;
  }

  void expect_in(const TestView& view, ByteView bytes) {
    StridedCopy(view.dtype, view.shape, row_major_strides(view.dtype, view.shape), view.strides,
                false)
        .run(0, item_count(view.shape), bytes.data(), 0, &expected_[view.start], 0);
  }

  void write(const TestView& view) {
    Bytes bytes(byte_size(view.dtype, view.shape));
    std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random_()); });
    transfer_.upload(on_device(view), 0, bytes);
    transfer_.finish();
    expect_in(view, bytes);
  }

  void add_to(const TestView& view) {
    const Bytes before = expected_of(view);
    Bytes after = before;
    for (std::size_t at = 0; at < after.size(); at += 1 + random_() % 64) {
      after[at] = ~after[at];
    }
    ChangeFinder finder;
    transfer_.add(on_device(view), 0,
                  finder.find(before, after, word_size(view.dtype), after.size()).value());
    transfer_.finish();
    expect_in(view, after);
  }

  void check(const std::vector<TestView>& views) {
    std::vector<PageDigest> digests(views.size());
    std::vector<Bytes> copies(views.size());
    for (std::size_t at = 0; at < views.size(); ++at) {
      copies[at].resize(byte_size(views[at].dtype, views[at].shape));
      transfer_.hash(on_device(views[at]), 0, copies[at].size(), digests[at]);
      transfer_.download(on_device(views[at]), 0, copies[at]);
    }
    transfer_.finish();
    for (std::size_t at = 0; at < views.size(); ++at) {
      const TestView& view = views[at];
      const Bytes bytes = expected_of(view);
      if (copies[at] != bytes || digests[at] != PageDigest::of(bytes, view.dtype)) {
        fail(ErrorCode::Unsupported, "the kernel fails its self-test, with wrong {} for {} at {}",
             copies[at] != bytes ? "bytes" : "hashes", describe_type(view.dtype, view.shape),
             view.start);
      }
    }
  }

  const DeviceContext& context_;
  DeviceContext::Current current_{context_};
  DeviceAccess access_;
  DeviceTransfer transfer_;
  Driver::Address address_ = 0;
  Bytes expected_ = Bytes(kTestedBytes);
  std::minstd_rand random_;
};

}  // namespace

void test_kernel(const std::shared_ptr<const Device>& device) { KernelTest(device).run(); }

}  // namespace ckptdb::engine
