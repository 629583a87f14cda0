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

/// Packs pages for one thread, and keeps its memory from one to the next.
class Packer {
 public:
  /// Nothing unless that makes the page smaller. The result is valid until the next call.
  [[nodiscard]] std::optional<ByteView> pack(ByteView page, WordForm form);

 private:
  struct Free {
    void operator()(ZSTD_CCtx_s* context) const;
  };

  [[nodiscard]] ByteView smallest_form_of(ByteView plane);

  std::unique_ptr<ZSTD_CCtx_s, Free> context_;
  Bytes planes_;
  Bytes frame_;
  ByteWriter packed_;
};

// Both throw Corruption if `stored` is malformed.
void apply_packed(ByteView stored, std::span<std::byte> page);
void apply_delta(ByteView stored, std::span<std::byte> page);

}  // namespace ckptdb::engine
