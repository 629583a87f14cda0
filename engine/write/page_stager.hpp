#pragma once

// Copying the pages that differ from the parent's into staging memory, from the host or a GPU.

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "io/buffer.hpp"
#include "write/parent.hpp"
#include "write/staging_pool.hpp"

namespace ckptdb::engine {

/// A page as it was when the save was called.
struct StagedPage {
  std::shared_ptr<std::byte> copy{};
  Page stored{};  ///< If there is no copy: zeros, or an equal page of a snapshot that is pinned.
};

using StagedTable = std::vector<StagedPage>;

/// For one thread. From the host it also copies the pages that the writer may scrub, since the
/// caller's memory will be gone if a check fails. From a GPU they would be most of what a save
/// of adapters moves, so there the writer goes back to the device for a page that fails.
class PageStager {
 public:
  /// The references must outlive this object.
  PageStager(const ParentPages& parent, Encoding encoding, ScrubTurns turns, OpenSegments& files,
             StagingArena arena);

  /// Nothing if there is no room for the copies. Those from a GPU are filled by finish(), and the
  /// result must be kept until then.
  [[nodiscard]] std::optional<StagedTable> try_stage(const TableRef& table,
                                                     const TensorToSave& source);
  void finish() { transfer_.finish(); }

 private:
  [[nodiscard]] std::vector<Page> earlier_pages(const TableRef& table);
  [[nodiscard]] std::optional<StagedTable> stage_hashed(const TableRef& table,
                                                        const TensorToSave& source);
  [[nodiscard]] std::optional<StagedTable> stage_unhashed(const TableRef& table,
                                                          const Tensor& tensor);
  /// Whether the stored page can stand for an equal one, which then needs no copy.
  [[nodiscard]] bool can_stand_in(const Page& stored, const Tensor& tensor) const;
  /// Valid until the next call.
  [[nodiscard]] ByteView host_bytes(const Tensor& tensor, const std::optional<ByteView>& plain,
                                    ByteRange page);

  const ParentPages& parent_;
  Encoding encoding_;
  ScrubTurns turns_;
  PageReader reader_;
  StagingArena arena_;
  Buffer gathered_;
  DeviceTransfer transfer_;
};

}  // namespace ckptdb::engine
