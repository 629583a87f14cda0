#include "write/ledger.hpp"

#include <algorithm>

namespace ckptdb::engine {

void WrittenBoxes::add(const WrittenBoxes& other) {
  bytes += other.bytes;
  for (const auto& [segment, use] : other.segments) {
    SegmentUse& sum = segments[segment];
    sum = {use.size, std::min(sum.used + use.used, use.size)};
  }
}

bool Ledger::claim(const Content& content, PageTable& table) {
  const std::scoped_lock lock(mutex_);
  const auto [first, is_first] = claimed_.try_emplace(content, &table);
  if (!is_first) {
    copies_.emplace_back(first->second, &table);
  }
  return is_first;
}

void Ledger::add(const BytesUsed& used) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [segment, bytes] : used) {
    used_[segment] += bytes;
  }
}

WrittenBoxes Ledger::finish(const SegmentSizes& written, const ParentPages& base) {
  for (const auto& [from, to] : copies_) {
    *to = *from;
  }
  WrittenBoxes result;
  for (const auto& [segment, used] : used_) {
    const bool is_new = written.contains(segment);
    const std::uint64_t size = is_new ? written.at(segment) : base.size_of(segment);
    // A page that two different tables list is counted twice.
    result.segments[segment] = {size, std::min(used, size)};
    result.bytes += is_new ? size : 0;
  }
  return result;
}

}  // namespace ckptdb::engine
