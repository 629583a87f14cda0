#pragma once

#include <functional>
#include <utility>

#include "format/manifest.hpp"
#include "format/state_tree.hpp"
#include "history/open.hpp"
#include "support/helpers.hpp"
#include "write/commit.hpp"

namespace ckptdb::test {

/// Commits one tensor, "w", whose boxes `write` makes below the public API. It returns the
/// segments that they use.
inline Snapshot commit_crafted(
    const fs::path& path, DType dtype, const Shape& shape,
    const std::function<engine::SegmentUses(const engine::StoreFolder&, engine::Lease&,
                                            std::vector<engine::Box>&)>& write) {
  const engine::StoreFolder store = engine::open_store(path, {.mode = Mode::Append});
  engine::Lease lease(store);
  engine::TensorRecord record{{"w", "w", dtype, shape}};
  const engine::SegmentUses segments = write(store, lease, record.boxes);
  const Bytes tree = engine::encode_tree(Dict{{"w", record.info}}, [](const Value&) { return 0U; });
  const engine::Draft draft{engine::encode_manifest_body(tree, {&record, 1}, {}, segments), {}};
  return Store::open(path).snapshot(engine::commit(store, lease, draft, {}));
}

}  // namespace ckptdb::test
