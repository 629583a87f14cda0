#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ckptdb/options.hpp"
#include "core/strided_copy.hpp"
#include "read/box_slice.hpp"
#include "read/page_reader.hpp"
#include "read/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// Checked reads of any number of slices. Adding them checks the requests and touches no data, so
/// one that is wrong leaves every destination as it was. Running reads only the pages they need.
class ReadPlan {
 public:
  explicit ReadPlan(const PinnedSnapshot& snapshot) : snapshot_(snapshot) {}

  /// `holder` is a record with boxes. Throws OutOfRange, or InvalidArgument if `into` does not fit.
  void add(const TensorRecord& holder, const Slice& slice, const Tensor& into);

  /// The whole tensor, into memory that holds `earlier`, of any snapshot that is pinned in the same
  /// store. It reads only what differs between the two. Unless `is_certain`, it also hashes the
  /// rest of the memory, and reads whatever that does not hold after all.
  void add_since(const TensorRecord& holder, const TensorRecord& earlier, const Tensor& into,
                 bool is_certain);

  /// Reads and checks the pages of a slice, and keeps none.
  void add_check(const TensorRecord& holder, const Slice& slice = {});

  /// Throws at once if a page that is needed has recorded damage, and is damaged still.
  void check_recorded_damage() const;

  /// It goes on past a damaged page before it throws, so that all are recorded for the next save.
  void run(const Progress& progress) const;

 private:
  /// One box's share of a request.
  struct Part {
    const TensorRecord* tensor;
    const Box* box;
    BoxSlice slice;
    StridedCopy copy;
    std::byte* destination;  ///< Of its first item. Null to check only.
    const Box* earlier;      ///< What the destination holds now, if that is known.
    bool is_certain;         ///< Of `earlier`.
  };

  /// One table's share of a part.
  struct Job {
    std::size_t part;
    std::uint64_t table;
  };

  /// One page's share of a job.
  struct Piece {
    const Page* page;
    ByteRange range;
    std::uint64_t first_item;
    std::uint64_t item_count;
    std::span<std::byte> whole{};  ///< Where it goes, if the destination has it as it is stored.
    std::span<const Layer> new_patches{};  ///< Any that turn what `whole` holds into the page.
  };

  void add_parts(const TensorRecord& holder, const Slice& slice, const Memory& memory,
                 const TensorRecord* earlier = nullptr, bool is_certain = true);
  [[nodiscard]] std::vector<Piece> pieces_of(const Job& job, const std::vector<Page>& pages,
                                             const std::vector<Page>& earlier) const;
  void read(const Job& job, PageReader& reader, bool is_large) const;
  static void read(const Part& part, const Piece& piece, PageReader& reader, bool is_large);

  const PinnedSnapshot& snapshot_;
  std::vector<Part> parts_;
  std::vector<Job> jobs_;
  std::vector<std::uint64_t> job_bytes_;
};

}  // namespace ckptdb::engine
