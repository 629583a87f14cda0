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

bool MapSlots::try_add(std::uint64_t count) {
  if (slots_in_use.fetch_add(count) + count > slot_budget()) {
    slots_in_use -= count;
    return false;
  }
  count_ += count;
  return true;
}

}  // namespace ckptdb::engine
