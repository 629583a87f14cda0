#include "archive/compression.hpp"

#include <isa-l/igzip_lib.h>
#include <zstd.h>

#include <algorithm>
#include <memory>

namespace ckptdb::formats {
namespace {

/// What one call of a decoder has done.
struct Decoded {
  std::size_t taken;
  std::size_t given;
  bool is_at_an_end;
};

class DeflateDecoder {
 public:
  DeflateDecoder() { isal_inflate_init(state_.get()); }

  Decoded decode(std::span<std::byte> in, std::span<std::byte> out) {
    state_->next_in = reinterpret_cast<std::uint8_t*>(in.data());
    state_->avail_in = static_cast<std::uint32_t>(in.size());
    state_->next_out = reinterpret_cast<std::uint8_t*>(out.data());
    state_->avail_out = static_cast<std::uint32_t>(out.size());
    if (isal_inflate(state_.get()) != ISAL_DECOMP_OK) {
      malformed("its compressed data is damaged");
    }
    return {in.size() - state_->avail_in, out.size() - state_->avail_out,
            state_->block_state == ISAL_BLOCK_FINISH};
  }

 private:
  std::unique_ptr<inflate_state> state_ = std::make_unique<inflate_state>();
};

class ZstdDecoder {
 public:
  ZstdDecoder() {
    if (!context_) {
      throw std::bad_alloc();
    }
  }

  Decoded decode(std::span<std::byte> in, std::span<std::byte> out) {
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const std::size_t result = ZSTD_decompressStream(context_.get(), &to, &from);
    if (ZSTD_isError(result) != 0) {
      malformed("its compressed data is damaged ({})", ZSTD_getErrorName(result));
    }
    return {from.pos, to.pos, result == 0};
  }

 private:
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

template <typename Decoder>
std::uint64_t decode_all(const Blob& compressed, std::uint64_t most, const Snapshot::Sink& sink) {
  constexpr std::uint64_t kBufferSize = 256U << 10U;
  Decoder decoder;
  Cursor in(compressed);
  Bytes input(std::min(kBufferSize, compressed.size));
  Bytes output(std::min(kBufferSize, most));
  std::span<std::byte> unread;
  std::uint64_t total = 0;
  while (total < most) {
    if (unread.empty()) {
      unread = std::span(input).first(std::min<std::uint64_t>(input.size(), in.left()));
      in.read(unread);
    }
    const auto room = std::span(output).first(std::min<std::uint64_t>(output.size(), most - total));
    const auto [taken, given, is_at_an_end] = decoder.decode(unread, room);
    unread = unread.subspan(taken);
    sink(room.first(given));
    total += given;
    const bool is_stuck = taken == 0 && given == 0;
    // Another frame of zstd may follow the end of one.
    if (is_at_an_end && (is_stuck || (unread.empty() && in.left() == 0))) {
      break;
    }
    if (is_stuck) {
      malformed("its compressed data is truncated");
    }
  }
  return total;
}

}  // namespace

std::uint64_t decompress(const Blob& compressed, Compression compression, std::uint64_t most,
                         const Snapshot::Sink& sink) {
  return compression == Compression::Deflate ? decode_all<DeflateDecoder>(compressed, most, sink)
                                             : decode_all<ZstdDecoder>(compressed, most, sink);
}

std::uint64_t decompressed_size(const Blob& compressed, Compression compression, std::uint64_t most,
                                const ReadOptions& options) {
  const std::uint64_t size =
      decompress(compressed, compression, most + 1,
                 [&](std::span<const std::byte> /*piece*/) { options.while_checking(); });
  if (size > most) {
    unsupported("its compressed data expands to over {} bytes", most);
  }
  return size;
}

Blob decompressed(const Blob& compressed, Compression compression, std::uint64_t size,
                  const ReadOptions& options) {
  const auto produce = [compressed, compression](std::uint64_t wanted, const Snapshot::Sink& sink) {
    if (decompress(compressed, compression, wanted, sink) != wanted) {
      malformed("its compressed data is truncated");
    }
  };
  return {size, options.spool->source_of(size, produce)};
}

}  // namespace ckptdb::formats
