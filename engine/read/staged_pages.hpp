#pragma once

// The two halves of a read that is all or nothing. Staging reads and checks what each page needs,
// and keeps it. Writing then changes the caller's memory, and reads nothing but the pages that
// there was no room to keep.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "read/page_difference.hpp"
#include "read/slices.hpp"

namespace ckptdb::engine {

class StagedPages {
 public:
  /// `options` must outlive this object.
  StagedPages(const OpenOptions& options, std::size_t jobs);

  /// Keeps the difference, if there is one and it is sound, and otherwise the page. Throws
  /// Corruption. Threads may stage different jobs at once.
  void stage(std::size_t job, const Page& page, const PageDifference* difference,
             const PageDestination& into, PageReader& reader);

  /// Writes every staged page to its destination, on all cores.
  void write(std::span<const std::uint64_t> job_bytes, OpenSegments& files) const;

 private:
  struct Staged {
    PageDestination into;
    PageDifference difference{};   ///< Empty if the page is whole.
    Bytes bytes{};                 ///< The page, or the difference's layers one after another.
    std::optional<Page> unkept{};  ///< A page that has been checked, and has to be read again.
  };

  [[nodiscard]] bool try_reserve(std::uint64_t bytes, const PageDestination& into);
  static void write(const Staged& staged, PageReader& reader, Buffer& scratch,
                    DeviceWrites& writes);

  const OpenOptions& options_;
  std::uint64_t limit_;
  std::atomic<std::uint64_t> reserved_ = 0;
  std::vector<std::vector<Staged>> jobs_;
};

}  // namespace ckptdb::engine
