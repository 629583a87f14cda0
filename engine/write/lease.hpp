#pragma once

#include <mutex>
#include <vector>

#include "format/layout.hpp"
#include "io/fork.hpp"

namespace ckptdb::engine {

/// A commit in progress: a locked file that tells clean-up to leave alone every file named after
/// it. Unless keep_segments() is called, those files are removed when the lease ends.
class Lease {
 public:
  explicit Lease(const Layout& layout);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] LeaseId id() const { return id_; }

  /// A name for a new segment. Safe for many threads.
  [[nodiscard]] SegmentId name_segment();

  /// To be called before the manifest gets its name, after which it may be on disk whatever fails.
  void keep_segments() { segments_.clear(); }

 private:
  UninheritedFile acquire();

  const Layout& layout_;
  LeaseId id_ = 0;
  UninheritedFile file_;
  std::mutex mutex_;
  std::vector<SegmentId> segments_;
};

}  // namespace ckptdb::engine
