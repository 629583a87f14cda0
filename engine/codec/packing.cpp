#include "codec/packing.hpp"

#define ZSTD_STATIC_LINKING_ONLY  // For the number of one parameter.
#include <zstd.h>

#include <algorithm>
#include <array>
#include <new>
#include <numeric>

#include "codec/vector_loops.hpp"

namespace ckptdb::engine {
namespace {

ZSTD_CCtx* make_context(Effort effort) {
  ZSTD_CCtx* context = ZSTD_createCCtx();
  if (context == nullptr) {
    throw std::bad_alloc();
  }
  if (effort == Effort::Thorough) {
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, 1);
    return context;
  }
  // Weights hardly repeat, so matches cost more time, and even more bytes, than they save.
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

std::optional<ByteView> if_smaller(ByteView layer, ByteView page) {
  return layer.size() < page.size() ? std::optional(layer) : std::nullopt;
}

}  // namespace

void split_planes(ByteView words, WordForm form, std::byte* planes, const std::byte* base) {
  with_word_type(form.size, words.size(), [=]<typename Word>(Word word) {
    const std::size_t count = words.size() / sizeof word;
    for (std::size_t at = vector_loops().split(words, form, planes, base); at < count; ++at) {
      word = load_word<Word>(words.data(), at);
      if (base != nullptr) {
        word = static_cast<Word>(word - load_word<Word>(base, at));
        word = static_cast<Word>((word + word) ^ (0 - (word >> (8 * sizeof word - 1))));
      } else if (form.is_rotated) {
        word = std::rotl(word, 1);
      }
      for (std::size_t byte = 0; byte < sizeof word; ++byte) {
        planes[byte * count + at] = static_cast<std::byte>(word >> (8 * byte));
      }
    }
  });
}

void join_planes(const Planes& planes, WordForm form, std::span<std::byte> words,
                 const std::byte* base) {
  with_word_type(form.size, words.size(), [=]<typename Word>(Word word) {
    const std::size_t count = words.size() / sizeof word;
    for (std::size_t at = vector_loops().join(planes, form, words, base); at < count; ++at) {
      word = 0;
      for (std::size_t byte = 0; byte < sizeof word; ++byte) {
        word |= static_cast<Word>(std::to_integer<Word>(planes[byte][at]) << (8 * byte));
      }
      if (base != nullptr) {
        word = static_cast<Word>(load_word<Word>(base, at) + ((word >> 1U) ^ (0 - (word & 1U))));
      } else if (form.is_rotated) {
        word = std::rotr(word, 1);
      }
      store_word(words.data(), at, word);
    }
  });
}

void Packer::Coder::Free::operator()(ZSTD_CCtx* unused) const { ZSTD_freeCCtx(unused); }

ByteView Packer::Coder::code(ByteView plane, Effort effort) {
  if (!context) {
    context.reset(make_context(effort));
  }
  frame.resize(std::max(frame.size(), ZSTD_compressBound(plane.size())));
  const std::size_t size =
      ZSTD_compress2(context.get(), frame.data(), frame.size(), plane.data(), plane.size());
  // An error's code is larger than any size.
  return size < plane.size() ? ByteView(frame).first(size) : plane;
}

std::optional<ByteView> Packer::pack(ByteView page, WordForm form, Effort effort) {
  return if_smaller(pack_always(page, form, effort), page);
}

ByteView Packer::pack_always(ByteView page, WordForm form, Effort effort) {
  planes_.resize(page.size());
  split_planes(page, form, planes_.data());
  packed_.clear();
  packed_.varint(form.size);
  packed_.varint(form.is_rotated ? 1 : 0);
  return add_planes(form.size, effort);
}

std::optional<ByteView> Packer::pack_difference(ByteView base, ByteView page,
                                                std::uint64_t word_size) {
  planes_.resize(page.size());
  split_planes(page, {word_size}, planes_.data(), base.data());
  packed_.clear();
  packed_.varint(word_size);
  return if_smaller(add_planes(word_size, Effort::Thorough), page);
}

ByteView Packer::add_planes(std::uint64_t word_size, Effort effort) {
  const std::size_t size = planes_.size() / word_size;
  for (std::size_t byte = 0; byte < word_size; ++byte) {
    packed_.blob(smallest_form_of(ByteView(planes_).subspan(byte * size, size), effort));
  }
  return packed_.bytes();
}

ByteView Packer::smallest_form_of(ByteView plane, Effort effort) {
  if (looks_random(plane)) {
    return plane;
  }
  const ByteView quick = quick_.code(plane, Effort::Quick);
  const ByteView thorough = effort == Effort::Thorough ? thorough_.code(plane, effort) : plane;
  return thorough.size() < quick.size() ? thorough : quick;
}

void apply_packed(ByteView stored, std::span<std::byte> page) {
  ByteReader in(stored);
  const WordForm form{in.varint(), in.flag()};
  join_planes(read_planes(in, form.size, scratch_for_thread(page.size())), form, page);
}

void apply_delta(ByteView stored, std::span<std::byte> page) {
  ByteReader in(stored);
  const std::uint64_t width = in.varint();
  join_planes(read_planes(in, width, scratch_for_thread(page.size())), {width}, page, page.data());
}

}  // namespace ckptdb::engine
