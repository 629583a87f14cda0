#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "format/tensor_table.hpp"
#include "io/buffer.hpp"
#include "read/patch_windows.hpp"
#include "read/segment_files.hpp"

namespace ckptdb::engine {

/// Reads pages and page tables for one thread, and throws Corruption for any that is not what was
/// written, after recording the damage. It uses pread, so that a failing disk or network gives an
/// error and not SIGBUS.
class PageReader {
 public:
  explicit PageReader(SegmentFiles& files) : files_(files), patches_(files) {}

  /// The pages that one of a box's tables lists.
  [[nodiscard]] std::vector<Page> pages_of(const Box& box, std::uint64_t table);
  [[nodiscard]] std::vector<Page> pages_of(const TableOf& of) {
    return pages_of(*of.box, of.table);
  }

  /// Says what is about to be read. It asks for the short runs all at once, and leaves the long
  /// ones to the kernel's own read-ahead.
  void read_ahead(std::span<const Layer> layers);

  /// Says that small pages in this run are about to be read, so that one read can serve them all.
  void expect_reads_in(const Extent& run) { patches_.open_on({run}); }

  /// `out` is as long as the page.
  void read(const Page& page, std::span<std::byte> out);

  /// As read(), but faster for reads that outgrow the processor's caches.
  void stream(const Page& page, std::span<std::byte> out);

  /// The page in this reader's own memory, valid until its next use.
  [[nodiscard]] std::span<std::byte> view(const Page& page, std::uint64_t size);

  /// Applies patches to what `page` holds, and checks nothing but their form. Returns roughly how
  /// many bytes of system pages that wrote to.
  std::uint64_t apply(std::span<const Layer> patches, std::span<std::byte> page);

  /// The bytes of a layer, unchecked, in this reader's own memory and valid until its next use.
  [[nodiscard]] ByteView stored_bytes(const Extent& extent);

 private:
  template <typename Work>
  void recording_damage(std::span<const Layer> layers, const Work& work);
  template <typename Decode>
  void decode(const Extent& extent, const Decode& work);
  void assemble(const Page& page, std::span<std::byte> out);
  void check(const Page& page, const Hash& found);

  SegmentFiles& files_;
  PatchWindows patches_;
  Buffer page_;
  Buffer layer_;
};

}  // namespace ckptdb::engine
