#include "write/lanes.hpp"

#include "core/arithmetic.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {
namespace {

constexpr std::uint64_t kSegmentBytes = 256 * kMiB;
constexpr std::size_t kMostLanes = 12;

}  // namespace

SegmentWriter& Lane::segment() {
  if (segment_ && segment_->size() >= kSegmentBytes) {
    segment_->seal();
    sync_and_close();
  }
  return segment_ ? *segment_ : segment_.emplace(lease_);
}

void Lane::sync_and_close() {
  if (segment_) {
    segment_->sync();
    finished_[segment_->id()] = segment_->size();
    segment_.reset();
  }
}

void Lanes::GiveBack::operator()(Lane* lane) const {
  const std::scoped_lock lock(lanes->mutex_);
  lanes->idle_.push_back(lane);
  lanes->returned_.notify_one();
}

Lanes::Borrowed Lanes::borrow() {
  std::unique_lock lock(mutex_);
  if (idle_.empty() && lanes_.size() < kMostLanes) {
    idle_.reserve(kMostLanes);  // So that giving back cannot fail.
    idle_.push_back(&lanes_.emplace_back(lease_));
  }
  returned_.wait(lock, [&] { return !idle_.empty(); });
  Borrowed lane(idle_.back(), {this});
  idle_.pop_back();
  return lane;
}

SegmentSizes Lanes::finish() {
  SegmentSizes sizes = finish_files();
  if (!sizes.empty()) {
    sync_folder(lease_.layout().segments());
  }
  return sizes;
}

SegmentSizes Lanes::finish_files() {
  // All the writes go out before the first wait.
  for (Lane& lane : lanes_) {
    if (lane.segment_) {
      lane.segment_->seal();
    }
  }
  SegmentSizes sizes;
  for (Lane& lane : lanes_) {
    lane.sync_and_close();
    sizes.merge(lane.finished_);
  }
  return sizes;
}

}  // namespace ckptdb::engine
