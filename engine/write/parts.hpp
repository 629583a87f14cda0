#pragma once

// A writer's side of a commit in parts. It writes its parts from the caller's memory, or it first
// stages what has changed in them, as an asynchronous save does, so that the caller need not wait
// for the ticket or the disk.

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "ckptdb/internal/staged_parts.hpp"
#include "ckptdb/part.hpp"
#include "write/save.hpp"
#include "write/staging_pool.hpp"

namespace ckptdb::engine {

class Parts {
 public:
  /// Throws InvalidArgument for a part that is malformed.
  explicit Parts(std::vector<TensorPart> parts);
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;

  [[nodiscard]] PartNames names() const;
  /// The parts that have any bytes.
  [[nodiscard]] std::span<TensorToSave> tensors() { return to_save_; }

  /// As ckptdb::digest_of(), for the parts at these positions. Their pages are not hashed again to
  /// be staged. `threads` is as in OpenOptions.
  [[nodiscard]] std::vector<Bytes> digests(std::span<const std::size_t> positions,
                                           unsigned threads);

  /// Gives the parts these names, and returns which of tensors() have one.
  std::vector<bool> rename(const PartNames& names);

  /// As Store::write_part(). Takes no lock on the store. Call it at most once.
  [[nodiscard]] Bytes write(const OpenStore& store, ByteView ticket, const PartNames& names,
                            const Progress& progress, const Staged* staged = nullptr);

 private:
  void check_count(const PartNames& names) const;

  std::vector<TensorPart> parts_;
  std::vector<TensorRecord> records_;  ///< One for each part, with no box if the part is empty.
  std::vector<TensorToSave> to_save_;
};

/// As BindingAccess::stage_parts().
[[nodiscard]] std::unique_ptr<StagedParts> stage_parts(std::shared_ptr<const OpenStore> store,
                                                       std::shared_ptr<StagingPool> pool,
                                                       std::vector<TensorPart> parts,
                                                       const SaveOptions& options);

}  // namespace ckptdb::engine
