#include "read/overlap.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/shape.hpp"
#include "read/read_plan.hpp"

namespace ckptdb::engine {
namespace {

struct AddressRange : FilledTensor {
  std::uintptr_t begin;
  std::uintptr_t end;
};

AddressRange addresses_of(const FilledTensor& filled) {
  const Tensor& into = *filled.into;
  const auto& memory = std::get<Memory>(into.data);
  const auto first = reinterpret_cast<std::uintptr_t>(memory.data);
  AddressRange range{filled, first, first + item_size(into.dtype)};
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

void check_overlaps(const PinnedSnapshot& snapshot, std::span<const FilledTensor> filled) {
  std::vector<AddressRange> ranges;
  for (const FilledTensor& each : filled) {
    if (item_count(each.into->shape) > 0) {
      ranges.push_back(addresses_of(each));
    }
  }
  std::ranges::sort(ranges, {}, &AddressRange::begin);
  std::uintptr_t reached = 0;
  for (std::size_t at = 0; at < ranges.size(); ++at) {
    const AddressRange& range = ranges[at];
    const bool meets_next = at + 1 < ranges.size() && ranges[at + 1].begin < range.end;
    const bool meets_itself =
        range.end - range.begin < byte_size(range.into->dtype, range.into->shape);
    if (range.begin < reached || meets_next || meets_itself) {
      check_intact(snapshot, range);
    }
    reached = std::max(reached, range.end);
  }
}

}  // namespace ckptdb::engine
