#pragma once

// The order of the changes that are made through one open store. Each change takes a place when it
// is called, and runs when all the earlier places have been left. A change runs on its
// caller's thread, or on a background thread of its own.
//
// A change that is called from within another, such as from a progress callback, takes a place
// inside the outer change's. It waits only for what the outer change does, so it cannot deadlock.

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "history/open_store.hpp"
#include "write/outcome.hpp"
#include "write/staging_pool.hpp"

namespace ckptdb::engine {

/// Safe for many threads. In the child of a fork the queue starts empty.
class ChangeQueue {
  struct State;

 public:
  /// One change's place in the queue. Destroying the Place leaves the queue.
  class Place {
   public:
    /// `held` is a lock on the mutex of `state`.
    Place(std::shared_ptr<State> state, std::unique_lock<std::mutex> held, bool is_in_background);
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place();

    /// `while_waiting` is as in OpenOptions.
    void wait_for_earlier(const std::function<void()>& while_waiting = {}) const;
    /// How many changes before this place are unfinished.
    [[nodiscard]] std::uint64_t count_earlier() const;

   private:
    friend class ChangeQueue;

    std::shared_ptr<State> state_;
    /// The serials of the enclosing places, and then this place's own. Places sort by path.
    std::vector<std::uint64_t> path_;
  };

  /// While an Inside lives, the changes that this thread calls are inside `place`. An empty path is
  /// inside no place, and marks a callback.
  class Inside {
   public:
    explicit Inside(const Place& place) : Inside(*place.state_, place.path_) {}
    Inside(const State& state, std::vector<std::uint64_t> path);
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;
    ~Inside();

    /// This thread's innermost Inside for the queue of `state`, or null.
    [[nodiscard]] static const Inside* find(const State& state);
    [[nodiscard]] const std::vector<std::uint64_t>& path() const { return path_; }

   private:
    const State& state_;
    std::vector<std::uint64_t> path_;
    const Inside* outer_;
  };

  /// Waits for the earlier changes, and holds the place of one that runs on this thread. The
  /// constructor throws the first unseen failure of a background change, unless it is called from a
  /// change or a callback, whose own caller might never look.
  class InOrder {
   public:
    explicit InOrder(ChangeQueue& queue);

   private:
    InOrder(const ChangeQueue& queue, const std::shared_ptr<State>& state);

    bool is_outermost_;
    Place place_;
    Inside inside_{place_};
  };

  struct Background {
    /// Starts at once, inside its place, and must itself wait for the earlier changes when it needs
    /// to.
    std::function<SnapshotInfo(const Place&)> work;
    /// Runs after the place has been left, on the same thread. It must not throw.
    std::function<void(const std::shared_ptr<Outcome>&)> once_done{};
    bool is_seen = false;     ///< If true, a failure is reported only in the Outcome.
    bool is_awaited = false;  ///< Whether the queue's destructor waits for the change.
  };

  explicit ChangeQueue(std::shared_ptr<const OpenStore> store);
  ChangeQueue(const ChangeQueue&) = delete;
  ChangeQueue& operator=(const ChangeQueue&) = delete;
  ~ChangeQueue();

  /// Takes a place for start(). Waits while OpenOptions::saves_in_flight background changes are
  /// unfinished, and throws as InOrder does for a background change that has failed.
  [[nodiscard]] std::shared_ptr<const Place> reserve();
  static std::shared_ptr<Outcome> start(std::shared_ptr<const Place> place, Background change);

  [[nodiscard]] std::shared_ptr<StagingPool> staging_pool();

  /// Waits for every change so far, and with `callbacks` for their `once_done` too, unless called
  /// from within a change or a callback. Then throws as InOrder does.
  void flush(bool callbacks = false);

  /// For a thread that is about to run exit handlers. Its changes then throw no earlier failure,
  /// which would cost the last save and be dropped. Outcome reports such failures at exit.
  static void leave_failures_to_exit();

 private:
  [[nodiscard]] std::shared_ptr<State> state();

  std::shared_ptr<const OpenStore> store_;
  std::shared_ptr<State> state_;
};

}  // namespace ckptdb::engine
