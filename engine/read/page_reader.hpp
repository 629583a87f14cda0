#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "format/box.hpp"
#include "io/buffer.hpp"
#include "read/segment_files.hpp"

namespace ckptdb::engine {

/// Reads pages and page tables for one thread, and throws Corruption for any that is not what was
/// written. It uses pread, so that a failing disk or network gives an error and not SIGBUS.
class PageReader {
 public:
  explicit PageReader(SegmentFiles& files) : files_(files) {}

  /// The pages that one of a box's tables lists.
  [[nodiscard]] std::vector<Page> pages_of(const Box& box, std::uint64_t table);

  /// Asks for the short runs among `pages` all at once. The kernel reads ahead in the long ones.
  void read_ahead(std::span<const Page* const> pages);

  /// `out` is as long as the page.
  void read(const Page& page, std::span<std::byte> out);

  /// As read(), but faster for reads that outgrow the processor's caches.
  void stream(const Page& page, std::span<std::byte> out);

  /// The page in this reader's own memory, valid until its next use.
  [[nodiscard]] ByteView view(const Page& page, std::uint64_t size);

 private:
  void assemble(const Page& page, std::span<std::byte> out);
  void check(const Page& page, const Hash& found);

  SegmentFiles& files_;
  Buffer page_;
  Buffer layer_;
};

}  // namespace ckptdb::engine
