#pragma once

#include <memory>

#include "ckptdb/options.hpp"
#include "ckptdb/value.hpp"
#include "write/change_queue.hpp"

namespace ckptdb::engine {

/// As Store::save_async(). This thread captures the state while another writes it in its turn.
[[nodiscard]] std::shared_ptr<Outcome> start_save(const std::shared_ptr<const StoreFolder>& store,
                                                  ChangeQueue& queue, const Value& state,
                                                  const SaveOptions& options,
                                                  const AsyncOptions& async);

}  // namespace ckptdb::engine
