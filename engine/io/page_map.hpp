#pragma once

// Reading /proc/self/pagemap, by which an edit learns what it has written without reading the rest.

#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "io/file.hpp"

namespace ckptdb::engine {

/// The kernel's record of which pages of a private mapping are this process's own copies, as every
/// page is that it has written. Safe for many threads. After a fork it would describe the parent,
/// so it is opened for each use.
class PageMap {
 public:
  /// Nothing unless it passes a test on a mapping of `sample`: some sandboxes have no such record,
  /// or an empty one.
  [[nodiscard]] static std::optional<PageMap> try_open(const Path& sample);

  /// The parts of `memory` that are copies, in order, and each as long as it can be. Nothing if
  /// the kernel will not say.
  [[nodiscard]] std::optional<std::vector<std::span<const std::byte>>> copies_in(
      std::span<const std::byte> memory) const;

 private:
  explicit PageMap(File file) : file_(std::move(file)) {}

  File file_;
};

}  // namespace ckptdb::engine
