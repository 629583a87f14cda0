#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <vector>

#include "async/stager.hpp"
#include "write/save.hpp"

namespace ckptdb::engine {

/// Hands one save's bytes from the thread that called it to the thread that writes it.
///
/// The caller stages each table that there is room for, and the writer reads any other from the
/// source while the caller waits. So the writer never waits for room, and no budget can deadlock.
class Capture {
 public:
  /// `save` must outlive this. Up to `earlier_saves` may commit before it does.
  Capture(const StoreFolder& store, const Save& save, std::uint64_t earlier_saves);

  // For the caller.

  /// Returns once the writer needs nothing more from the caller's memory, or has failed.
  void run(StagingPool& pool, std::uint64_t budget, const Progress& progress);
  /// Lets the snapshot be published.
  void confirm();
  /// Stops the writer, and returns once it has let go of the caller's memory.
  void abandon();

  // For the writer. All but finish() throw once the save is abandoned.

  /// Until the caller has done what it can alone, since the two would compete for the processor.
  void wait_to_start();
  /// Once it has started: as Captured::to_vacate.
  [[nodiscard]] const std::set<SegmentId>& vacated() const { return vacated_; }
  /// As TakeStaged.
  [[nodiscard]] std::shared_ptr<const StagedTable> take(const Box& box, std::uint64_t table);
  void wait_for_confirmation();
  void finish();

 private:
  enum class Phase : std::uint8_t { Staging, Writing, Confirmed, Abandoned, Finished };
  enum class Holder : std::uint8_t { Nobody, Caller, Writer };

  struct Table {
    TableJob job;
    Holder holder = Holder::Nobody;
    StagedTable staged{};
  };

  /// Whether the caller is done with it, one way or the other.
  bool try_stage(Table& table, Stager& stager);
  void stage_as_room_appears(const Base& base, StagingPool& pool, std::uint64_t budget);
  void enter(Phase phase);
  template <typename Condition>
  void wait_as_writer(std::unique_lock<std::mutex>& lock, const Condition& condition);
  /// Whether the condition came true within a moment.
  template <typename Condition>
  bool wait_briefly(const Condition& condition);

  const StoreFolder& store_;
  const SaveOptions& options_;
  Parent reference_;        ///< Has the pages that were not copied.
  ScrubTurns scrub_turns_;  ///< Any that the save may get.
  std::set<SegmentId> vacated_;
  std::vector<Table> tables_;
  std::unordered_map<const Box*, std::size_t> first_tables_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Phase phase_ = Phase::Staging;
  std::uint64_t reading_source_ = 0;     ///< Tables that the writer is reading where they lie.
  std::uint64_t holding_up_caller_ = 0;  ///< Those of them that are not stable.
};

}  // namespace ckptdb::engine
