#include "read/overlap.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/shape.hpp"
#include "device/gather.hpp"
#include "read/read_plan.hpp"

namespace ckptdb::engine {
namespace {

struct AddressRange {
  std::size_t tensor;
  std::uintptr_t begin;
  std::uintptr_t end;
};

AddressRange addresses_of(std::size_t tensor, const Tensor& into, const Memory& memory) {
  const auto first = reinterpret_cast<std::uintptr_t>(memory.data);
  AddressRange range{tensor, first, first + item_size(into.dtype)};
  const Strides strides = strides_of(into, memory);
  for (std::size_t dim = 0; dim < strides.size(); ++dim) {
    (strides[dim] < 0 ? range.begin : range.end) +=
        static_cast<std::uintptr_t>(strides[dim]) * (into.shape[dim] - 1);
  }
  return range;
}

void check_intact(const PinnedSnapshot& snapshot, const FilledTensor& filled) {
  std::uint64_t offset = 0;
  Bytes found;
  stream_tensor(snapshot, *filled.holder, [&](ByteView stored) {
    found.resize(stored.size());
    gather(*filled.into, std::exchange(offset, offset + stored.size()), found);
    if (hash_of(found) != hash_of(stored)) {
      fail(ErrorCode::InvalidArgument,
           "{} was overwritten, because its memory also holds items that were stored with other "
           "values; give each tensor its own memory",
           snapshot.describe(filled.holder->info.name));
    }
  });
}

}  // namespace

std::vector<bool> find_overlaps(std::span<const FilledTensor> filled) {
  std::vector<AddressRange> ranges;
  for (std::size_t at = 0; at < filled.size(); ++at) {
    const Tensor& into = *filled[at].into;
    const auto* memory = std::get_if<Memory>(&into.data);
    if (memory != nullptr && item_count(into.shape) > 0) {
      ranges.push_back(addresses_of(at, into, *memory));
    }
  }
  std::ranges::sort(ranges, {}, &AddressRange::begin);
  std::vector<bool> overlaps(filled.size());
  std::uintptr_t reached = 0;
  for (std::size_t at = 0; at < ranges.size(); ++at) {
    const AddressRange& range = ranges[at];
    const Tensor& into = *filled[range.tensor].into;
    const bool meets_next = at + 1 < ranges.size() && ranges[at + 1].begin < range.end;
    const bool meets_itself = range.end - range.begin < byte_size(into.dtype, into.shape);
    overlaps[range.tensor] = range.begin < reached || meets_next || meets_itself;
    reached = std::max(reached, range.end);
  }
  return overlaps;
}

void check_overlaps(const PinnedSnapshot& snapshot, std::span<const FilledTensor> filled) {
  const std::vector<bool> overlaps = find_overlaps(filled);
  for (std::size_t at = 0; at < filled.size(); ++at) {
    if (overlaps[at]) {
      check_intact(snapshot, filled[at]);
    }
  }
}

}  // namespace ckptdb::engine
