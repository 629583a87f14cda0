#pragma once

// Private memory mappings, which are unmapped when their owner is destroyed, and hints about huge
// pages.

#include <cstddef>
#include <cstdint>
#include <span>

#include "io/file.hpp"

namespace ckptdb::engine {

[[nodiscard]] std::uint64_t system_page_size();

/// Asks for huge pages under memory that is about to be filled for the first time, which makes
/// that several times faster. A hint, which cannot fail.
void prefer_huge_pages(std::span<std::byte> memory);

/// For whole system pages that are written sparsely, where each write would cost a huge page.
void avoid_huge_pages(std::span<std::byte> memory);

/// A forked child finds zeros in `memory`, so the parent's next write to a page need not copy it.
void hide_from_forks(std::span<std::byte> memory);

/// Maps in every page of `memory`. False if one cannot be read, where a touch would give SIGBUS,
/// and before Linux 5.14.
[[nodiscard]] bool try_page_in(std::span<const std::byte> memory);

/// Copies this process's own memory through the kernel. False if any of it is not mapped, where
/// memcpy would crash, and also where a sandbox forbids the call.
[[nodiscard]] bool try_copy_if_mapped(const std::byte* from, std::span<std::byte> to);

/// A range of address space: private, writable and zero until written. Writes never reach a file.
class Region {
 public:
  Region() = default;
  /// `size` must not be zero. Throws std::bad_alloc.
  explicit Region(std::uint64_t size);
  /// Maps a range of `file`, from any offset. Throws as overlay() does.
  Region(const File& file, std::uint64_t offset, std::uint64_t size);

  Region(Region&& other) noexcept;
  Region& operator=(Region&& other) noexcept;
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  [[nodiscard]] std::span<std::byte> bytes() const { return mapped_.subspan(lead_); }

  /// Maps a range of `file` at `position`. `position` and `offset` are multiples of the system's
  /// page size. Throws Corruption if the file is too short, which would otherwise be SIGBUS later.
  void overlay(std::uint64_t position, const File& file, std::uint64_t offset, std::uint64_t size);
  /// Replaces a range with zeros. Throws std::bad_alloc.
  void clear(std::uint64_t position, std::uint64_t size);

 private:
  std::span<std::byte> mapped_;
  std::uint64_t lead_ = 0;  ///< Bytes mapped only because a mapping starts on a page boundary.
};

}  // namespace ckptdb::engine
