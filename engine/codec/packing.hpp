#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "codec/bytes.hpp"
#include "codec/planes.hpp"

struct ZSTD_CCtx_s;

// Packed and delta layers: byte planes, each entropy-coded or kept as it is.
namespace ckptdb::engine {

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

  [[nodiscard]] std::optional<ByteView> add_planes(std::uint64_t word_size, Effort effort);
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
