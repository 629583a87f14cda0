#pragma once

// What keeps the engine safe in a process that forks, as DataLoader workers do: a child inherits
// neither a locked mutex nor a store's locks.

#include <memory>
#include <mutex>
#include <optional>

#include "io/file.hpp"

namespace ckptdb::engine {

/// Locks the one process-wide mutex. A fork waits for that mutex, so a child never inherits it
/// locked, or the data that it guards half changed. Hold it briefly.
[[nodiscard]] std::unique_lock<std::mutex> hold_off_forks();

/// A file that a forked child closes at once. A lock belongs to the open file and not the process,
/// so a child that kept the file would keep its parent's lock for as long as it lived.
class UninheritedFile {
 public:
  /// As File::try_open().
  [[nodiscard]] static std::optional<UninheritedFile> try_open(Path path, File::Access access);

  /// False in a forked child.
  [[nodiscard]] bool is_open() const { return file_->descriptor() >= 0; }

  const File& operator*() const { return *file_; }
  const File* operator->() const { return file_.get(); }

 private:
  struct Close {
    void operator()(File* file) const noexcept;
  };

  explicit UninheritedFile(File* registered) : file_(registered) {}

  std::unique_ptr<File, Close> file_;
};

}  // namespace ckptdb::engine
