#pragma once

// Reading /proc/self/pagemap, by which an edit learns what it has written without reading the rest.

#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "io/file.hpp"

namespace ckptdb::engine {

/// The kernel's record of which system pages of a private mapping are this process's own copies.
/// Every written page is a copy. Safe for many threads. After a fork an open PageMap would describe
/// the parent process, so each use opens a new one.
class PageMap {
 public:
  /// Nothing unless pagemap passes a test on a mapping of the file `sample`: in some sandboxes
  /// pagemap is missing or empty.
  [[nodiscard]] static std::optional<PageMap> try_open(const Path& sample);

  /// The longest runs of `memory` that are copies, in order. Nothing if pagemap cannot be read.
  [[nodiscard]] std::optional<std::vector<std::span<const std::byte>>> copies_in(
      std::span<const std::byte> memory) const;

 private:
  explicit PageMap(File file) : file_(std::move(file)) {}

  using Runs = std::vector<std::span<const std::byte>>;

  [[nodiscard]] std::optional<Runs> scan(std::span<const std::byte> memory) const;
  [[nodiscard]] std::optional<Runs> read_entries(std::span<const std::byte> memory) const;

  File file_;
};

}  // namespace ckptdb::engine
