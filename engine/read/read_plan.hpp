#pragma once

// Copying slices of tensors into the caller's memory, on all cores. Only the pages that a slice
// touches are read, and each is checked. If the memory holds an earlier snapshot, only the
// differences from that snapshot are read.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "ckptdb/options.hpp"
#include "ckptdb/tensor.hpp"
#include "format/box.hpp"
#include "history/pinned_snapshot.hpp"
#include "read/page_difference.hpp"
#include "read/page_reader.hpp"
#include "read/slices.hpp"

namespace ckptdb::engine {

/// Checked reads of any number of slices. Adding a request checks it and touches no data, so a
/// wrong request leaves every destination as it was. run() does the reading.
class ReadPlan {
 public:
  /// `since` is the snapshot for add_since(), and is of the same store.
  explicit ReadPlan(const PinnedSnapshot& snapshot, const PinnedSnapshot* since = nullptr)
      : snapshot_(snapshot), since_(since) {}

  /// `holder` is a record with boxes. Throws OutOfRange, or InvalidArgument if `into` does not fit.
  void add(const TensorRecord& holder, const Slice& slice, const Tensor& into);

  /// As add(), for memory that holds the same slice of the tensor `name` of `since`, if there is
  /// such a tensor. Only what differs is read. Unless `is_certain`, the rest of the memory is
  /// hashed too, and any page that does not match is read after all.
  void add_since(std::string_view name, const Slice& slice, const Tensor& into, bool is_certain);

  /// Reads and checks the pages of a slice, and copies them nowhere. `mapped` is as in
  /// CheckRequest.
  void add_check(const TensorRecord& holder, const Slice& slice = {}, ByteView mapped = {});

  /// Throws at once if a page that is needed has recorded damage, and is damaged still.
  void check_recorded_damage() const;

  /// Goes on past a damaged page before throwing, so that all damage is recorded for the next save.
  /// A page that a difference has been applied to is hashed, and is read whole if that fails.
  void run(const Progress& progress) const;

  /// As run(), but reads and checks everything before it writes anything. A difference is checked
  /// by its own checksums, so the memory must hold just what add_since() was told.
  void run_all_or_nothing(const UpdateOptions& options) const;

 private:
  /// One box's share of a request.
  struct Part {
    const TensorRecord* tensor;
    const Box* box;
    BoxDestination into;
    const Box* earlier;  ///< What the destination holds now, if that is known.
    bool is_certain;     ///< Whether to trust `earlier` without hashing.
    ByteView mapped{};   ///< For a check, a mapping of the box.
  };

  /// One table's share of a part.
  struct Job {
    std::size_t part;
    std::uint64_t table;
  };

  /// One page's share of a job.
  struct Piece {
    std::size_t at;  ///< The page's position in its table.
    PageDestination into;
  };

  /// A job whose tables have been read.
  struct OpenJob {
    TableVersions table;
    std::vector<Piece> pieces{};
    std::optional<Error> damage{};
  };

  class Run;

  void add_request(const TensorRecord& holder, const Slice& slice, const Tensor& into,
                   const TensorRecord* earlier, bool is_certain);
  void add_parts(const TensorRecord& holder, const Slice& slice, const Memory& memory,
                 const TensorRecord* earlier = nullptr, bool is_certain = true);
  [[nodiscard]] std::vector<Piece> pieces_of(const Job& job, const TableVersions& table) const;

  const PinnedSnapshot& snapshot_;
  const PinnedSnapshot* since_;
  std::vector<Part> parts_;
  std::vector<Job> jobs_;
  std::vector<std::uint64_t> job_bytes_;
};

/// Gives `sink` the checked, row-major bytes of a tensor of any size, piece by piece and in order.
void stream_tensor(const PinnedSnapshot& snapshot, const TensorRecord& holder,
                   const std::function<void(ByteView)>& sink);

}  // namespace ckptdb::engine
