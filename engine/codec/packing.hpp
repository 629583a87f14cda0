#pragma once

// The codecs of packed and delta layers. A byte plane holds the same byte of every word in a page,
// so the exponents of floats lie together, and compress. Each plane is stored as a zstd frame, or
// as it is if that is no larger. A stored plane's length therefore tells which of the two it is.

#include <array>
#include <memory>
#include <optional>
#include <span>

#include "codec/bytes.hpp"
#include "core/word_size.hpp"

struct ZSTD_CCtx_s;

namespace ckptdb::engine {

struct WordForm {
  std::uint64_t size = 1;
  /// Left by one bit, which takes a float's sign out of its top byte and the whole exponent in.
  bool is_rotated = false;
};

[[nodiscard]] inline WordForm word_form_of(DType dtype) {
  return {word_size(dtype), is_wide_float(dtype)};
}

/// Lowest byte first. Those past the word's size are not used.
using Planes = std::array<const std::byte*, 8>;

/// Writes the planes one after another to `planes`, which is as long as `words`. Given a `base`, it
/// rotates nothing, and splits the zigzag form of each word's difference from the base's word, so
/// that small differences of either sign leave the upper planes zero.
void split_planes(ByteView words, WordForm form, std::byte* planes,
                  const std::byte* base = nullptr);

/// The inverse of split_planes(). `base` may be `words` itself.
void join_planes(const Planes& planes, WordForm form, std::span<std::byte> words,
                 const std::byte* base = nullptr);

enum class Effort : std::uint8_t {
  Quick,     ///< Entropy coding alone, which is all that weights gain from.
  Thorough,  ///< Also a search for repeats, which gets a plane below one bit for each byte.
};

/// Packs pages for one thread, and keeps its memory from one to the next. Each result is valid
/// until the next call, and there is none unless it is smaller than the page.
class Packer {
 public:
  [[nodiscard]] std::optional<ByteView> pack(ByteView page, WordForm form,
                                             Effort effort = Effort::Quick);
  /// The exception: it has a result, which may be a few bytes larger than the page.
  [[nodiscard]] ByteView pack_always(ByteView page, WordForm form, Effort effort = Effort::Quick);
  /// The delta layer that turns `base` into `page`, which is as long.
  [[nodiscard]] std::optional<ByteView> pack_difference(ByteView base, ByteView page,
                                                        std::uint64_t word_size);

 private:
  struct Coder {
    struct Free {
      void operator()(ZSTD_CCtx_s* unused) const;
    };

    /// A frame, or `plane` itself if that is no larger.
    [[nodiscard]] ByteView code(ByteView plane, Effort effort);

    std::unique_ptr<ZSTD_CCtx_s, Free> context;
    Bytes frame;
  };

  [[nodiscard]] ByteView add_planes(std::uint64_t word_size, Effort effort);
  [[nodiscard]] ByteView smallest_form_of(ByteView plane, Effort effort);

  Coder quick_;
  Coder thorough_;
  Bytes planes_;
  ByteWriter packed_;
};

// Both throw Corruption if `stored` is malformed.
void apply_packed(ByteView stored, std::span<std::byte> page);
void apply_delta(ByteView stored, std::span<std::byte> page);

}  // namespace ckptdb::engine
