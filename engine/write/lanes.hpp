#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "codec/packing.hpp"
#include "codec/patch.hpp"
#include "io/buffer.hpp"
#include "write/segment_writer.hpp"

namespace ckptdb::engine {

using SegmentSizes = std::map<SegmentId, std::uint64_t>;

/// What one worker needs in order to write: a segment of its own, and room to gather and compare.
class Lane {
 public:
  explicit Lane(Lease& lease) : lease_(lease) {}

  /// The open segment. A full one is first synced and replaced.
  [[nodiscard]] SegmentWriter& segment();
  [[nodiscard]] Buffer& staging() { return staging_; }
  [[nodiscard]] PatchEncoder& patch_encoder() { return patch_encoder_; }
  [[nodiscard]] Packer& packer() { return packer_; }

 private:
  friend class Lanes;

  void sync_and_close();

  Lease& lease_;
  Buffer staging_;
  PatchEncoder patch_encoder_;
  Packer packer_;
  std::optional<SegmentWriter> segment_;
  SegmentSizes finished_;
};

/// The lanes of one commit. A file each keeps workers off one another's inode locks and each
/// tensor contiguous. Their number is bounded, which bounds memory on any number of cores, and a
/// worker takes one only once it has something to write.
class Lanes {
 public:
  struct GiveBack {
    Lanes* lanes;
    void operator()(Lane* lane) const;
  };
  using Borrowed = std::unique_ptr<Lane, GiveBack>;

  explicit Lanes(Lease& lease) : lease_(lease) {}

  /// Waits if all are in use.
  [[nodiscard]] Borrowed borrow();

  /// Makes every segment and its name durable. No lane may be on loan.
  [[nodiscard]] SegmentSizes finish();
  /// The same but for the names, for a caller that syncs their folder later.
  [[nodiscard]] SegmentSizes finish_files();

 private:
  Lease& lease_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::deque<Lane> lanes_;
  std::vector<Lane*> idle_;
};

}  // namespace ckptdb::engine
