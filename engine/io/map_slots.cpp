#include "io/map_slots.hpp"

#include <atomic>
#include <fstream>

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

}  // namespace ckptdb::engine
