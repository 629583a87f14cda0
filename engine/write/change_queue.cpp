#include "write/change_queue.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "io/fork.hpp"

namespace ckptdb::engine {
namespace {

using PlacePath = std::vector<std::uint64_t>;

thread_local const ChangeQueue::Inside* innermost = nullptr;
thread_local bool is_in_exit_handlers = false;

bool encloses(const PlacePath& outer, const PlacePath& inner) {
  return outer.size() <= inner.size() && std::equal(outer.begin(), outer.end(), inner.begin());
}

}  // namespace

struct ChangeQueue::State {
  struct Started {
    std::shared_ptr<Outcome> outcome;
    bool is_awaited;
  };

  const pid_t process = ::getpid();
  const std::shared_ptr<StagingPool> pool = std::make_shared<StagingPool>();
  std::mutex mutex;
  std::condition_variable changed;
  std::uint64_t serials = 0;
  std::map<PlacePath, bool> places;  ///< Whether each place's change is in the background.
  std::set<std::uint64_t> threads;   ///< The serial of each thread, until `once_done` has returned.
  std::deque<Started> unreported;    ///< Oldest first.

  /// Returns holding the mutex. `while_waiting` is called with the mutex unlocked.
  template <typename Condition>
  std::unique_lock<std::mutex> wait_until(const std::function<void()>& while_waiting,
                                          const Condition& condition) {
    std::unique_lock lock(mutex);
    while (!changed.wait_for(lock, std::chrono::milliseconds(50), condition)) {
      if (while_waiting) {
        lock.unlock();
        while_waiting();
        lock.lock();
      }
    }
    return lock;
  }

  /// Throws the first failure that has not been seen, among the changes that have ended.
  void report() {
    if (is_in_exit_handlers) {
      return;
    }
    const std::scoped_lock lock(mutex);
    while (!unreported.empty() && unreported.front().outcome->is_done()) {
      const auto outcome = std::move(unreported.front().outcome);
      unreported.pop_front();
      outcome->report();
    }
  }
};

ChangeQueue::Place::Place(std::shared_ptr<State> state, std::unique_lock<std::mutex> /*held*/,
                          bool is_in_background)
    : state_(std::move(state)) {
  if (const Inside* inside = Inside::find(*state_)) {
    path_ = inside->path();
  }
  path_.push_back(++state_->serials);
  state_->places.emplace(path_, is_in_background);
}

ChangeQueue::Place::~Place() {
  // In a child, another thread of the parent may have held the mutex at the fork.
  if (state_->process == ::getpid()) {
    const std::scoped_lock lock(state_->mutex);
    state_->places.erase(path_);
    state_->changed.notify_all();
  }
}

void ChangeQueue::Place::wait_for_earlier(const std::function<void()>& while_waiting) const {
  state_->wait_until(while_waiting, [&] {
    return std::all_of(state_->places.begin(), state_->places.find(path_),
                       [&](const auto& earlier) { return encloses(earlier.first, path_); });
  });
}

std::uint64_t ChangeQueue::Place::count_earlier() const {
  const std::scoped_lock lock(state_->mutex);
  return static_cast<std::uint64_t>(
      std::count_if(state_->places.begin(), state_->places.find(path_), [&](const auto& earlier) {
        return earlier.first.size() == 1 && !encloses(earlier.first, path_);
      }));
}

ChangeQueue::Inside::Inside(const State& state, PlacePath path)
    : state_(state), path_(std::move(path)), outer_(std::exchange(innermost, this)) {}

ChangeQueue::Inside::~Inside() { innermost = outer_; }

const ChangeQueue::Inside* ChangeQueue::Inside::find(const State& state) {
  const Inside* found = innermost;
  while (found != nullptr && &found->state_ != &state) {
    found = found->outer_;
  }
  return found;
}

ChangeQueue::InOrder::InOrder(ChangeQueue& queue) : InOrder(queue, queue.state()) {}

ChangeQueue::InOrder::InOrder(const ChangeQueue& queue, const std::shared_ptr<State>& state)
    : is_outermost_(Inside::find(*state) == nullptr),
      place_(state, std::unique_lock(state->mutex), false) {
  place_.wait_for_earlier(queue.store_->options.while_waiting);
  if (is_outermost_) {
    place_.state_->report();
  }
}

ChangeQueue::ChangeQueue(std::shared_ptr<const OpenStore> store)
    : store_(std::move(store)), state_(std::make_shared<State>()) {}

ChangeQueue::~ChangeQueue() {
  const std::shared_ptr<State> own = state();
  std::unique_lock lock(own->mutex);
  const auto started = own->unreported;
  lock.unlock();
  for (const auto& [outcome, is_awaited] : started) {
    if (is_awaited) {
      outcome->wait();
    }
  }
}

std::shared_ptr<ChangeQueue::State> ChangeQueue::state() {
  const auto lock = hold_off_forks();
  if (state_->process != ::getpid()) {
    // The parent's threads may have been changing the old state, so it is never destroyed.
    (void)new std::shared_ptr(std::exchange(state_, std::make_shared<State>()));
  }
  return state_;
}

std::shared_ptr<const ChangeQueue::Place> ChangeQueue::reserve() {
  const std::shared_ptr<State> own = state();
  const Inside* inside = Inside::find(*own);
  const bool is_in_a_change = inside != nullptr && !inside->path().empty();
  const std::size_t most = std::max(store_->options.saves_in_flight, 1U);
  const auto has_room = [&] {
    return is_in_a_change ||
           std::cmp_less(std::ranges::count_if(own->places,
                                               [](const auto& place) {
                                                 return place.second && place.first.size() == 1;
                                               }),
                         most);
  };
  auto place = std::make_shared<const Place>(
      own, own->wait_until(store_->options.while_waiting, has_room), true);
  if (inside == nullptr) {
    own->report();
  }
  return place;
}

std::shared_ptr<Outcome> ChangeQueue::start(std::shared_ptr<const Place> place, Background change) {
  const std::shared_ptr<State> state = place->state_;
  const std::uint64_t serial = place->path_.back();
  auto outcome = Outcome::create(change.is_seen);
  const auto end_thread = [state, serial] {
    const std::scoped_lock lock(state->mutex);
    state->threads.erase(serial);
    state->changed.notify_all();
  };
  try {
    {
      const std::scoped_lock lock(state->mutex);
      state->threads.insert(serial);
      state->unreported.push_back({outcome, change.is_awaited});
    }
    std::thread([=, place = std::move(place), change = std::move(change)]() mutable {
      {
        const Inside inside(*place);
        outcome->set([&] { return std::exchange(change.work, nullptr)(*place); });
      }
      // Leave the place only now, so that the next change finds the outcome.
      place = nullptr;
      if (change.once_done) {
        const Inside callback(*state, {});
        std::exchange(change.once_done, nullptr)(outcome);
      }
      end_thread();
    }).detach();
  } catch (...) {
    outcome->mark_as_seen();
    outcome->set([]() -> SnapshotInfo { throw; });
    end_thread();
    throw;
  }
  return outcome;
}

std::shared_ptr<StagingPool> ChangeQueue::staging_pool() { return state()->pool; }

void ChangeQueue::leave_failures_to_exit() { is_in_exit_handlers = true; }

void ChangeQueue::flush(bool callbacks) {
  const std::shared_ptr<State> own = state();
  if (callbacks && Inside::find(*own) == nullptr) {
    std::unique_lock lock(own->mutex);
    const std::uint64_t last = own->serials;
    lock.unlock();
    own->wait_until(store_->options.while_waiting,
                    [&] { return own->threads.empty() || *own->threads.begin() > last; });
  }
  const InOrder in_order(*this);
}

}  // namespace ckptdb::engine
