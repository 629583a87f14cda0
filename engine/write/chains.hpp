#pragma once

#include <cstdint>
#include <string_view>

#include "format/page.hpp"

namespace ckptdb::engine {

/// Pages that are written raw again at the same time, so that they stay a run worth mapping.
inline constexpr std::uint64_t kPagesRewrittenTogether = 8;

/// The most bytes that another patch on `earlier` may take, which is zero once it is time to write
/// the page raw. `number` counts the pages of the tensor `name`.
[[nodiscard]] std::uint64_t room_for_patch(const Page& earlier, std::uint64_t page_size,
                                           std::string_view name, std::uint64_t number);

}  // namespace ckptdb::engine
