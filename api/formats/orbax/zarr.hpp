#pragma once

// Arrays in versions 2 and 3 of Zarr, as Orbax writes them: a grid of row-major chunks, each plain
// or compressed with zstd. Anything else throws Unsupported, and damage throws Corruption.

#include <string>

#include "orbax/key_values.hpp"

namespace ckptdb::formats::orbax {

class ZarrReader {
 public:
  /// `has_every_chunk` says that a missing chunk is damage. Otherwise it is all zeros. `file_bytes`
  /// is the size of the whole checkpoint. `options` must outlive this.
  ZarrReader(KeyValues store, bool has_every_chunk, std::uint64_t file_bytes,
             const ReadOptions& options)
      : store_(std::move(store)),
        has_every_chunk_(has_every_chunk),
        file_bytes_(file_bytes),
        options_(options) {}

  /// Decompresses every chunk once, to check it.
  [[nodiscard]] Tensor read(const std::string& name);

 private:
  KeyValues store_;
  bool has_every_chunk_;
  std::uint64_t file_bytes_;
  const ReadOptions& options_;
  std::uint64_t expanded_bytes_ = 0;
  std::uint64_t chunks_ = 0;
};

}  // namespace ckptdb::formats::orbax
