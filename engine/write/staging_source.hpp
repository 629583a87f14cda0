#pragma once

// The page source that hands a save's bytes from the calling thread to the writing thread, for an
// asynchronous save and for a rank's part of a commit.
//
// The caller stages each table that there is room for, and the writer reads any other from the
// caller's memory while the caller waits. So the writer never waits for room, whatever the budget.

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "write/page_stager.hpp"
#include "write/save.hpp"

namespace ckptdb::engine {

class StagingSource final : public PageSource {
 public:
  /// What the copies are compared with, and where they go.
  struct Setting {
    Parent reference;  ///< Pins the pages that are not copied.
    std::shared_ptr<StagingPool> pool;
    std::uint64_t earlier_saves = 0;  ///< How many other saves may commit before this one.
  };

  /// All but `setting` must outlive this object.
  StagingSource(const OpenStore& store, const SaveOptions& options, std::span<TensorToSave> tensors,
                Setting setting);

  // For the caller.

  /// Stages the tensors that are not stable. For a commit in parts, `chosen` marks this writer's
  /// tensors, and no other is staged. Returns once the writer needs nothing more of their memory,
  /// or has failed. If it throws, call abandon().
  void capture(const Progress& progress, const AsyncOptions& async,
               const std::optional<std::vector<bool>>& chosen = {});
  /// Stops the writer, and returns once the writer has stopped reading the caller's memory.
  void abandon();

  // For the writer. All but finish() throw once the save is abandoned.

  /// Waits until the caller has staged what fits, since the two would compete for the processor.
  void wait_to_start();
  /// As Staged::to_vacate. Valid after wait_to_start().
  [[nodiscard]] const std::set<SegmentId>& vacated() const { return vacated_; }
  void describe(OpenTable& table, SourceContext& context) override;
  ByteView fetch(const OpenTable& table, std::size_t at, SourceContext& context) override;
  /// Call it once all tables have been written. Waits until capture() has succeeded.
  void wait_for_confirmation();
  /// Call it however the write has ended.
  void finish();
  /// Call it only after wait_for_confirmation().
  void release_reference() { setting_.reference = {}; }

 private:
  enum class Phase : std::uint8_t { Staging, Writing, Confirmed, Abandoned, Finished };
  enum class Owner : std::uint8_t { Nobody, Caller, Writer };

  struct Table {
    TableRef of;
    const TensorToSave* source;
    Owner owner = Owner::Nobody;
    StagedTable staged{};
  };

  struct Origin {
    const TensorToSave* source;
    TensorSource in_place;
    std::optional<std::size_t> first_table{};  ///< A position in `tables_`, if it is to be staged.
  };

  /// Lists the tables to stage, with the late ones last. Returns how many come before those.
  std::size_t list_tables(const std::optional<std::vector<bool>>& chosen);
  [[nodiscard]] std::uint64_t budget() const;
  void stage_what_fits(std::span<Table> tables, const ParentPages& parent, OpenSegments& files,
                       const Progress& progress);
  void stage_as_room_appears(const ParentPages& parent, OpenSegments& files);
  /// Returns whether the writer now has the table, staged or not.
  bool try_stage_beside_writer(Table& table, PageStager& stager);
  [[nodiscard]] std::optional<ByteView> try_read_again(const OpenTable& table, std::size_t at,
                                                       SourceContext& context) const;
  void enter(Phase phase);
  template <typename Condition>
  void wait_as_writer(std::unique_lock<std::mutex>& lock, const Condition& condition);
  /// Waits a few milliseconds at most, and returns whether `condition` came true.
  template <typename Condition>
  bool wait_briefly(const Condition& condition);

  const OpenStore& store_;
  const SaveOptions& options_;
  std::span<TensorToSave> tensors_;
  Setting setting_;
  ScrubTurns scrub_turns_;  ///< Every turn that the save may get.

  // The caller sets these before the writer starts.
  std::uint64_t budget_ = 0;
  std::set<SegmentId> vacated_;
  std::vector<Table> tables_;
  std::unordered_map<const Box*, Origin> origins_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Phase phase_ = Phase::Staging;
  /// If so, a table that the writer has not taken is another rank's, and needs no copy.
  bool has_written_all_ = false;
  std::uint64_t reading_source_ = 0;     ///< Tables that the writer is reading where they lie.
  std::uint64_t holding_up_caller_ = 0;  ///< How many of those tables are not stable.
};

}  // namespace ckptdb::engine
