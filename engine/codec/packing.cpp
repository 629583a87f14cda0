#include "codec/packing.hpp"

#define ZSTD_STATIC_LINKING_ONLY  // For the number of one parameter.
#include <zstd.h>

#include <algorithm>
#include <array>
#include <new>
#include <numeric>

#include "codec/words.hpp"

namespace ckptdb::engine {
namespace {

/// Weights hardly repeat, so matches cost more time, and even more bytes, than they save.
ZSTD_CCtx* make_entropy_coder() {
  ZSTD_CCtx* context = ZSTD_createCCtx();
  if (context == nullptr) {
    throw std::bad_alloc();
  }
  ZSTD_CCtx_setParameter(context, ZSTD_c_strategy, ZSTD_fast);
  ZSTD_CCtx_setParameter(context, ZSTD_c_hashLog, 6);
  ZSTD_CCtx_setParameter(context, ZSTD_c_minMatch, 7);
  ZSTD_CCtx_setParameter(context, ZSTD_c_targetLength, 1024);
  ZSTD_CCtx_setParameter(context, ZSTD_c_literalCompressionMode, 1);
  return context;
}

/// Whether a sample's bytes are about as varied as random ones, as low mantissa bytes are.
bool looks_random(ByteView plane) {
  constexpr std::size_t kSample = 2048;
  if (plane.size() < 4 * kSample) {
    return false;
  }
  std::array<std::uint32_t, 256> counts{};
  // An odd step, so that the sample falls in no one column of a matrix.
  const std::size_t step = (plane.size() / kSample - 1) | 1U;
  for (std::size_t at = 0; at < kSample; ++at) {
    ++counts[std::to_integer<std::uint8_t>(plane[at * step])];
  }
  const std::size_t equal_pairs =
      std::inner_product(counts.begin(), counts.end(), counts.begin(), 0U) - kSample;
  return equal_pairs < kSample * kSample / counts.size() * 11 / 10;
}

/// `scratch` is as long as the page, and holds those planes that were coded.
Planes read_planes(ByteReader& in, std::uint64_t width, std::span<std::byte> scratch) {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> kContext(
      ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!kContext) {
    throw std::bad_alloc();
  }
  const std::size_t size = with_word_type(width, scratch.size(),
                                          [&](auto word) { return scratch.size() / sizeof word; });
  Planes planes{};
  for (std::size_t byte = 0; byte < width; ++byte) {
    const ByteView stored = in.blob();
    std::byte* const decoded = scratch.data() + byte * size;
    planes[byte] = stored.size() == size ? stored.data() : decoded;
    expect(stored.size() == size || ZSTD_decompressDCtx(kContext.get(), decoded, size,
                                                        stored.data(), stored.size()) == size,
           "holds a byte plane that does not decompress");
  }
  in.expect_end();
  return planes;
}

std::span<std::byte> scratch_for_thread(std::size_t size) {
  thread_local Bytes scratch;
  scratch.resize(std::max(scratch.size(), size));
  return std::span(scratch).first(size);
}

}  // namespace

void Packer::Free::operator()(ZSTD_CCtx* context) const { ZSTD_freeCCtx(context); }

std::optional<ByteView> Packer::pack(ByteView page, WordForm form) {
  planes_.resize(page.size());
  split_planes(page, form, planes_);
  packed_.clear();
  packed_.varint(form.size);
  packed_.varint(form.is_rotated ? 1 : 0);
  const std::size_t size = page.size() / form.size;
  for (std::size_t byte = 0; byte < form.size; ++byte) {
    packed_.blob(smallest_form_of(ByteView(planes_).subspan(byte * size, size)));
  }
  return packed_.size() < page.size() ? std::optional(packed_.bytes()) : std::nullopt;
}

ByteView Packer::smallest_form_of(ByteView plane) {
  if (looks_random(plane)) {
    return plane;
  }
  if (!context_) {
    context_.reset(make_entropy_coder());
  }
  frame_.resize(std::max(frame_.size(), ZSTD_compressBound(plane.size())));
  const std::size_t size =
      ZSTD_compress2(context_.get(), frame_.data(), frame_.size(), plane.data(), plane.size());
  // An error's code is larger than any size.
  return size < plane.size() ? ByteView(frame_).first(size) : plane;
}

void apply_packed(ByteView stored, std::span<std::byte> page) {
  ByteReader in(stored);
  const WordForm form{in.varint(), in.flag()};
  join_planes(read_planes(in, form.size, scratch_for_thread(page.size())), form, page);
}

void apply_delta(ByteView stored, std::span<std::byte> page) {
  ByteReader in(stored);
  const WordForm form{in.varint()};
  const auto scratch = scratch_for_thread(2 * page.size());
  const auto folded = scratch.last(page.size());
  join_planes(read_planes(in, form.size, scratch.first(page.size())), form, folded);
  with_word_type(form.size, page.size(), [&]<typename Word>(Word /*zero*/) {
    for (std::size_t at = 0; at < page.size() / sizeof(Word); ++at) {
      const std::uint64_t word = load_word<Word>(folded.data(), at);
      add_to_word(page.data(), at, static_cast<Word>((word >> 1U) ^ (0 - (word & 1U))));
    }
  });
}

}  // namespace ckptdb::engine
