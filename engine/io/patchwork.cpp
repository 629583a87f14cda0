#include "io/patchwork.hpp"

#include <iterator>

namespace ckptdb::engine {

std::shared_ptr<Patchwork> Patchwork::try_reserve(std::uint64_t size) {
  auto patchwork = std::make_shared<Patchwork>();
  if (!patchwork->slots_.try_hold(1)) {
    return nullptr;
  }
  patchwork->region_ = Region(size);
  patchwork->seams_ = {0, size};
  avoid_huge_pages(patchwork->bytes());
  return patchwork;
}

bool Patchwork::try_show(std::uint64_t position, const File& file, std::uint64_t offset,
                         std::uint64_t size) {
  if (offset % system_page_size() != 0 || !try_cut_out(position, position + size)) {
    return false;
  }
  region_.overlay(position, file, offset, size);
  return true;
}

bool Patchwork::try_clear(std::uint64_t position, std::uint64_t size) {
  if (!try_cut_out(position, position + size)) {
    return false;
  }
  region_.clear(position, size);
  avoid_huge_pages(bytes().subspan(position, size));
  return true;
}

bool Patchwork::try_cut_out(std::uint64_t start, std::uint64_t end) {
  const std::uint64_t unit = system_page_size();
  const auto first = seams_.lower_bound(start);
  const auto last = seams_.upper_bound(end);
  const auto replaced = static_cast<std::uint64_t>(std::distance(first, last));
  if (start % unit != 0 || (end % unit != 0 && end != bytes().size()) ||
      !slots_.try_hold(seams_.size() + 1 - replaced)) {
    return false;
  }
  seams_.erase(first, last);
  seams_.insert({start, end});
  return true;
}

}  // namespace ckptdb::engine
