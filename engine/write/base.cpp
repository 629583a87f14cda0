#include "write/base.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {

Base::Base(const PinnedSnapshot& parent, Encoding encoding)
    : only_mappable_(encoding == Encoding::Raw),
      damaged_(parent.store().open_catalog().read_damaged()) {
  // Whatever was learned before any damage is still sound.
  succeeds_undamaged([&] { learn(parent); });
}

void Base::learn(const PinnedSnapshot& parent) {
  const Manifest& manifest = parent.manifest();
  for (const auto& [segment, use] : manifest.read_segments()) {
    if (size_if_present(parent.store().layout.segment(segment)) == use.size) {
      segments_.emplace(segment, use);
    }
  }
  for (const TensorTable* table : {&manifest.tensors(), &manifest.attachments()}) {
    for (const TensorRecord* record : table->all()) {
      holders_.emplace(record->info.name, &table->holder_of(*record));
      for (const Box& box : record->boxes) {
        for (std::uint64_t at = 0; at < box.tables.size(); ++at) {
          const Content content{digest_of(box.tables[at]), box.paging.table_range(at).size};
          tables_.emplace(content, TableIn{&box, at});
        }
      }
    }
  }
}

const Base::TableIn* Base::find_table(const Content& content) const {
  const auto found = tables_.find(content);
  return found == tables_.end() ? nullptr : &found->second;
}

const Box* Base::find_box(std::string_view name, const Box& box) const {
  for (auto [holder, end] = holders_.equal_range(name); holder != end; ++holder) {
    for (const Box& earlier : holder->second->boxes) {
      if (earlier.offset == box.offset && earlier.paging.page_size == box.paging.page_size &&
          earlier.paging.pages_per_table == box.paging.pages_per_table) {
        return &earlier;
      }
    }
  }
  return nullptr;
}

bool Base::can_share(const Extent& extent) const {
  return segments_.contains(extent.segment) && !damaged_.contains(extent);
}

bool Base::can_share(const Page& page) const {
  return (!only_mappable_ || page.is_zero() || page.is_raw()) &&
         std::ranges::all_of(page.layers,
                             [&](const Layer& each) { return can_share(each.extent); });
}

}  // namespace ckptdb::engine
