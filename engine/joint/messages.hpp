#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ckptdb/options.hpp"
#include "format/box.hpp"
#include "write/ledger.hpp"

// What travels between the writers of one commit. Neither is ever stored, so they are no part of
// the format. Decoding throws InvalidArgument.

namespace ckptdb::engine {

struct Ticket {
  Uuid store{};
  LeaseId lease = 0;
  std::optional<ManifestId> parent{};  ///< If there is one to share pages with.
  std::set<SegmentId> lost{};          ///< Of the parent's.
  Encoding encoding = Encoding::Auto;
  bool full = false;
  std::uint64_t scrub_turn = 0;

  [[nodiscard]] Bytes encode() const;
  [[nodiscard]] static Ticket decode(ByteView bytes);
};

struct Receipt {
  struct Part {
    std::string name;
    DType dtype;
    Box box;
  };

  LeaseId lease = 0;
  std::vector<Part> parts{};
  WrittenBoxes written{};

  [[nodiscard]] Bytes encode() const;
  [[nodiscard]] static Receipt decode(ByteView bytes);
};

}  // namespace ckptdb::engine
