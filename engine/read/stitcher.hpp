#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "io/patchwork.hpp"
#include "read/page_runs.hpp"
#include "read/read_plan.hpp"

namespace ckptdb::engine {

/// Memory for a tensor that cannot be mapped: aligned as a mapping is, and not yet filled.
[[nodiscard]] std::shared_ptr<std::byte> allocate_tensor(std::uint64_t size);

/// Maps the raw bases of pages, and then writes in, for all tensors together, what mappings cannot
/// show: patches, and pages that have no base to map. That takes private memory, and past the
/// store's limit any call here throws InvalidArgument. Names and records must outlive it.
class Stitcher {
 public:
  explicit Stitcher(const PinnedSnapshot& snapshot);

  [[nodiscard]] SegmentFiles& files() { return files_; }

  /// Any that damage has been recorded for is checked now, since a mapping would show it unchecked.
  [[nodiscard]] std::vector<PlacedPage> pages_of(const Box& box);

  /// Maps the runs that have at least `shortest_run` bytes, or could be no longer. Returns, for
  /// each page, whether that is all that it needs.
  std::vector<bool> stitch(std::string_view name, Patchwork& memory, Run pages,
                           std::uint64_t shortest_run);

  /// For a tensor whose `memory` shows the base of every page already.
  void patch(std::string_view name, std::span<std::byte> memory, Run pages);

  /// Fills `memory` with a checked copy of the whole tensor.
  void copy(const TensorRecord& holder, std::span<std::byte> memory);

  /// Also reads and checks every page of `holder`.
  void check(const TensorRecord& holder) { whole_reads_.add_check(holder); }

  void finish(const Progress& progress);

 private:
  struct Fill {
    std::string_view name;
    Page page;
    std::span<std::byte> memory;
    bool shows_base;
  };

  void spend(std::string_view name, std::uint64_t bytes);
  void fill(std::span<const Fill> fills, PageReader& reader);

  const PinnedSnapshot& snapshot_;
  SegmentFiles files_;
  PageReader reader_;
  ReadPlan whole_reads_;
  std::set<Extent> damaged_;
  std::vector<Fill> fills_;
  std::uint64_t limit_;
  std::atomic<std::uint64_t> spent_ = 0;
};

}  // namespace ckptdb::engine
