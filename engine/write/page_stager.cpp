#include "write/page_stager.hpp"

#include <utility>

#include "codec/stream_copy.hpp"
#include "core/fail.hpp"
#include "device/gather.hpp"

namespace ckptdb::engine {
namespace {

Page without_step(Page page) {
  page.step.reset();
  return page;
}

}  // namespace

PageStager::PageStager(const ParentPages& parent, Encoding encoding, ScrubTurns turns,
                       OpenSegments& files, StagingArena arena)
    : parent_(parent),
      encoding_(encoding),
      turns_(turns),
      reader_(files),
      arena_(std::move(arena)) {}

std::optional<StagedTable> PageStager::try_stage(const TableRef& table,
                                                 const TensorToSave& source) {
  return source.digests.empty() ? stage_unhashed(table, *source.tensor)
                                : stage_hashed(table, source);
}

std::optional<StagedTable> PageStager::stage_hashed(const TableRef& table,
                                                    const TensorToSave& source) {
  const Tensor& tensor = *source.tensor;
  const auto digests = digests_of(table, source.digests);
  std::vector<Page> earlier = earlier_pages(table);
  StagedTable staged(table.page_count());
  for (std::size_t at = 0; at < staged.size(); ++at) {
    const auto& [hash, sample] = digests[at];
    if (at < earlier.size() && earlier[at].hash == hash && can_stand_in(earlier[at], tensor)) {
      staged[at].stored = without_step(std::move(earlier[at]));
    } else if (sample == Sample{} && hash == hash_of_zeros(table.size_of(at))) {
      staged[at].stored.hash = hash;
    } else if (staged[at].copy = arena_.try_take(table.size_of(at)); !staged[at].copy) {
      return std::nullopt;
    }
  }
  // Only now, since a download must not go to memory that has been given back.
  const auto on_device =
      device_of(tensor) != nullptr ? std::optional(DeviceTensor(tensor)) : std::nullopt;
  const auto plain = plain_bytes(tensor);
  for (std::size_t at = 0; at < staged.size(); ++at) {
    const ByteRange page = table.box->paging.page_range(table.table, at);
    if (std::byte* copy = staged[at].copy.get(); copy != nullptr && on_device) {
      transfer_.download(*on_device, page.offset, {copy, page.size});
    } else if (copy != nullptr) {
      stream_copy(host_bytes(tensor, plain, page), copy);
    }
  }
  return staged;
}

std::optional<StagedTable> PageStager::stage_unhashed(const TableRef& table, const Tensor& tensor) {
  std::vector<Page> earlier = earlier_pages(table);
  const auto plain = plain_bytes(tensor);
  StagedTable staged(table.page_count());
  for (std::size_t at = 0; at < staged.size(); ++at) {
    const ByteView bytes = host_bytes(tensor, plain, table.box->paging.page_range(table.table, at));
    // The sample comes first, so that a page which has changed throughout costs only its copy.
    if (at < earlier.size() && sample_of(bytes, word_size(tensor.dtype)) == earlier[at].sample &&
        can_stand_in(earlier[at], tensor) && hash_of(bytes) == earlier[at].hash) {
      staged[at].stored = without_step(std::move(earlier[at]));
    } else if (staged[at].copy = arena_.try_take(bytes.size()); staged[at].copy) {
      stream_copy(bytes, staged[at].copy.get());
    } else {
      return std::nullopt;
    }
  }
  return staged;
}

std::vector<Page> PageStager::earlier_pages(const TableRef& table) {
  std::vector<Page> earlier;
  (void)damage_in([&] {
    if (const auto other = parent_.find_same_place(table)) {
      earlier = read_neighbours(table, *other, reader_);
    }
  });
  return earlier;
}

bool PageStager::can_stand_in(const Page& stored, const Tensor& tensor) const {
  return parent_.can_keep(stored, encoding_) &&
         (device_of(tensor) != nullptr || !turns_.is_due(stored));
}

ByteView PageStager::host_bytes(const Tensor& tensor, const std::optional<ByteView>& plain,
                                ByteRange page) {
  if (plain) {
    return plain->subspan(page.offset, page.size);
  }
  const auto bytes = gathered_.take(page.size);
  gather(tensor, page.offset, bytes);
  return bytes;
}

}  // namespace ckptdb::engine
