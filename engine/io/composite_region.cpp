#include "io/composite_region.hpp"

#include <atomic>
#include <fstream>
#include <iterator>

#include "core/lazy.hpp"

namespace ckptdb::engine {
namespace {

std::atomic<std::uint64_t> slots_in_use = 0;

std::uint64_t slot_budget() {
  static const auto* const budget = new Lazy<std::uint64_t>();
  return budget->get([] {
    std::uint64_t allowed = 65530;
    std::ifstream("/proc/sys/vm/max_map_count") >> allowed;
    return allowed / 2;
  });
}

}  // namespace

MapSlots::~MapSlots() { slots_in_use -= count_; }

bool MapSlots::try_hold(std::uint64_t count) {
  if (count <= count_) {
    slots_in_use -= count_ - count;
  } else if ((slots_in_use += count - count_) > slot_budget()) {
    slots_in_use -= count - count_;
    return false;
  }
  count_ = count;
  return true;
}

std::shared_ptr<CompositeRegion> CompositeRegion::try_reserve(std::uint64_t size) {
  auto composite = std::make_shared<CompositeRegion>();
  if (!composite->slots_.try_hold(1)) {
    return nullptr;
  }
  composite->region_ = Region(size);
  composite->boundaries_ = {0, size};
  avoid_huge_pages(composite->bytes());
  return composite;
}

bool CompositeRegion::try_map(std::uint64_t position, const File& file, std::uint64_t offset,
                              std::uint64_t size) {
  if (offset % system_page_size() != 0 || !try_cut_out(position, position + size)) {
    return false;
  }
  region_.overlay(position, file, offset, size);
  return true;
}

bool CompositeRegion::try_clear(std::uint64_t position, std::uint64_t size) {
  if (!try_cut_out(position, position + size)) {
    return false;
  }
  region_.clear(position, size);
  avoid_huge_pages(bytes().subspan(position, size));
  return true;
}

bool CompositeRegion::try_cut_out(std::uint64_t start, std::uint64_t end) {
  const std::uint64_t unit = system_page_size();
  const auto first = boundaries_.lower_bound(start);
  const auto last = boundaries_.upper_bound(end);
  const auto replaced = static_cast<std::uint64_t>(std::distance(first, last));
  if (start % unit != 0 || (end % unit != 0 && end != bytes().size()) ||
      !slots_.try_hold(boundaries_.size() + 1 - replaced)) {
    return false;
  }
  boundaries_.erase(first, last);
  boundaries_.insert({start, end});
  return true;
}

}  // namespace ckptdb::engine
