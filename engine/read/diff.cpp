#include "read/diff.hpp"

#include <algorithm>
#include <vector>

#include "core/fail.hpp"
#include "read/read_plan.hpp"

namespace ckptdb::engine {
namespace {

bool have_same_type(const TensorRecord& a, const TensorRecord& b) {
  return a.info.dtype == b.info.dtype && a.info.shape == b.info.shape;
}

/// The pieces depend only on the dtype and shape.
std::vector<Hash> hashes_of_pieces(const PinnedSnapshot& snapshot, const TensorRecord& holder) {
  std::vector<Hash> hashes;
  stream_tensor(snapshot, holder, [&](ByteView piece) { hashes.push_back(hash_of(piece)); });
  return hashes;
}

}  // namespace

bool are_cut_alike(const TensorRecord& a, const TensorRecord& b) {
  return have_same_type(a, b) &&
         std::ranges::equal(a.boxes, b.boxes, [](const Box& x, const Box& y) {
           return x.offset == y.offset && x.shape == y.shape && x.paging == y.paging;
         });
}

const TensorRecord* find_cut_alike(const PinnedSnapshot& snapshot, std::string_view name,
                                   const TensorRecord& like) {
  const TensorTable& tensors = snapshot.manifest().tensors();
  const TensorRecord* holder = nullptr;
  succeeds_if_at_hand([&] {
    const TensorRecord* record = tensors.find(name);
    holder = record != nullptr ? &tensors.holder_of(*record) : nullptr;
  });
  return holder != nullptr && are_cut_alike(*holder, like) ? holder : nullptr;
}

bool have_same_digests(const TensorRecord& a, const TensorRecord& b) {
  const auto digest = [](const PageTable& table) { return digest_of(table); };
  return are_cut_alike(a, b) &&
         std::ranges::equal(a.boxes, b.boxes, [&](const Box& x, const Box& y) {
           return std::ranges::equal(x.tables, y.tables, {}, digest, digest);
         });
}

bool hold_the_same(const PinnedSnapshot& one, std::string_view name, const PinnedSnapshot& other,
                   std::string_view other_name) {
  const TensorRecord& a = one.holder_of(name);
  const TensorRecord& b = other.holder_of(other_name);
  return are_cut_alike(a, b)
             ? have_same_digests(a, b)
             : have_same_type(a, b) && hashes_of_pieces(one, a) == hashes_of_pieces(other, b);
}

SnapshotDiff diff(const PinnedSnapshot& snapshot, const PinnedSnapshot& other) {
  SnapshotDiff found;
  for (const TensorRecord* record : snapshot.manifest().tensors().all()) {
    const std::string& name = record->info.name;
    if (other.manifest().tensors().find(name) == nullptr) {
      found.added.push_back(name);
    } else if (!hold_the_same(snapshot, name, other, name)) {
      found.changed.push_back(name);
    }
  }
  for (const TensorRecord* record : other.manifest().tensors().all()) {
    if (snapshot.manifest().tensors().find(record->info.name) == nullptr) {
      found.removed.push_back(record->info.name);
    }
  }
  return found;
}

}  // namespace ckptdb::engine
