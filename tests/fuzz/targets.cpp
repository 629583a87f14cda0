#include "targets.hpp"

#include "codec/bytes.hpp"
#include "support/helpers.hpp"

namespace ckptdb::test {

const FuzzTargets& fuzz_targets() {
  static const FuzzTargets targets = [] {
    FuzzTargets all = store_targets();
#ifdef CKPTDB_CONVERTERS
    all.merge(foreign_targets());
    all.merge(foreign_container_targets());
#endif
    return all;
  }();
  return targets;
}

const fs::path& fuzz_folder() {
  static const Scratch scratch(Scratch::kInMemory);
  return scratch.path();
}

Bytes blobs_in_a_row(std::initializer_list<std::span<const std::byte>> blobs) {
  engine::ByteWriter out;
  for (const auto blob : blobs) {
    out.blob(blob);
  }
  return out.take();
}

}  // namespace ckptdb::test
