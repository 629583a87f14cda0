#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "format/manifest.hpp"
#include "history/lease.hpp"
#include "history/store_folder.hpp"
#include "write/base.hpp"
#include "write/ledger.hpp"
#include "write/staged_table.hpp"

namespace ckptdb::engine {

enum class PageChange : std::uint8_t {
  None,     ///< The commit does not look at its memory.
  Written,  ///< Kept as a patch if it can be.
  Flatten,  ///< Kept raw, whether or not it was written.
};

/// A box whose changes are known, so that a commit need not search for them.
struct BoxEdit {
  const Box* origin = nullptr;            ///< In the parent, and cut alike. Null means zeros.
  std::span<const PageChange> changes{};  ///< One for each page. None at all if nothing changed.
  std::span<const Hash> hashes{};         ///< One for each change: of the page as it is now.
  ByteView bytes{};                       ///< Of the whole box, if there are changes.
};

struct BoxToWrite {
  std::string_view name;
  Box* box;  ///< Its tables are filled in.
  // It has one of these two.
  const Tensor* source = nullptr;  ///< Has the shape of the box.
  const BoxEdit* edit = nullptr;
  DType dtype = source != nullptr ? source->dtype : DType::UInt8;
};

struct WriteSettings {
  const StoreFolder& store;
  const ParentPages& base;
  bool share_equal_tables;
  const Progress& progress;
  ScrubTurns scrub_turns{};
  TakeStaged take_staged{};
};

/// Makes durable, on all cores, the pages that no earlier page can stand for. Throws Conflict if it
/// finds that a source changed under it, and Corruption if an edit builds on damage.
[[nodiscard]] WrittenBoxes write_boxes(std::span<const BoxToWrite> boxes, Lease& lease,
                                       const WriteSettings& settings);

}  // namespace ckptdb::engine
