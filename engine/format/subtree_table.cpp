#include "format/subtree_table.hpp"

#include <algorithm>
#include <utility>

#include "format/state_tree.hpp"

namespace ckptdb::engine {
namespace {

void encode_subtree(ByteWriter& out, const Subtree& subtree) {
  out.text(subtree.root);
  out.fixed(subtree.section);
  out.varint(subtree.first_tensor);
}

}  // namespace

std::vector<Subtree> Subtree::decode_block(ByteReader& in) {
  std::vector<Subtree> subtrees;
  while (!in.at_end()) {
    subtrees.push_back({in.text(), decode_section(in), in.varint()});
  }
  return subtrees;
}

std::optional<Section> append_subtree_table(ByteWriter& body, const Section& tree,
                                            std::span<const TensorRecord> tensors) {
  if (tree.size <= kLargeSubtree) {
    return std::nullopt;
  }
  std::vector<Subtree> subtrees;
  const ByteView written = body.bytes();
  for_each_subtree(written.subspan(tree.offset, tree.size), [&](std::string name, ByteView part) {
    const auto first = std::ranges::lower_bound(tensors, name + "/", {}, &TensorRecord::name);
    const auto offset = static_cast<std::uint64_t>(part.data() - written.data());
    subtrees.push_back({std::move(name),
                        {offset, part.size(), hash_of(part)},
                        static_cast<std::uint64_t>(first - tensors.begin())});
  });
  std::ranges::stable_sort(subtrees, {}, &Subtree::root);
  return append_sorted_table<Subtree>(body, subtrees, encode_subtree, &ByteWriter::take);
}

}  // namespace ckptdb::engine
