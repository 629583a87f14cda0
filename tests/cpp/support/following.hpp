#pragma once

#include <array>

#include "support/drift.hpp"
#include "support/inside.hpp"

namespace ckptdb::test {

/// A trainer with one tensor, and a worker that has a store of its own open.
struct Following {
  static constexpr std::uint64_t kChangesInAPage = 2000;

  explicit Following(std::uint64_t pages = 4, const OpenOptions& options = {})
      : blobs{{"w", random_bytes(pages * kPage, 1)}},
        first(trainer.save(state_of(blobs))),
        worker(Store::open(scratch.path(), options)),
        since(worker.snapshot()),
        held(blobs["w"]) {}

  /// The most that one step's patches take, with their tables.
  [[nodiscard]] std::uint64_t step_bytes() const {
    return 5 * kChangesInAPage / 2 * held.size() / kPage;
  }

  SnapshotInfo train(int steps = 1) {
    SnapshotInfo last;
    for (; steps > 0; --steps) {
      creep(blobs["w"], kChangesInAPage * held.size() / kPage, ++seed);
      last = trainer.save(state_of(blobs));
    }
    return last;
  }

  /// Takes up the head, and returns the bytes that were read for it.
  std::uint64_t update(const UpdateOptions& options = {}) {
    const Snapshot head = worker.snapshot();
    const std::uint64_t before = worker.stats().bytes_read;
    const Tensor into = Tensor::view(DType::UInt8, {held.size()}, std::span(held));
    head.update(std::array{ReadRequest{"w", into}}, since, options);
    since = head;
    return worker.stats().bytes_read - before;
  }

  [[nodiscard]] bool holds_the_head() const {
    return same_bytes(held, read_all(trainer.snapshot(), "w"));
  }

  void damage_top_layer(SnapshotId id, std::size_t page) const {
    const engine::Extent top = pages_in(scratch.path(), id)[page].layers.back().extent;
    flip_bit(engine::Layout(scratch.path()).segment(top.segment), top.offset + top.size / 2);
  }

  Scratch scratch{Scratch::kInMemory};
  Store trainer = open_to_append(scratch.path());
  Blobs blobs;
  std::uint64_t seed = 0;
  SnapshotInfo first;
  Store worker;
  Snapshot since;
  Bytes held;
};

}  // namespace ckptdb::test
