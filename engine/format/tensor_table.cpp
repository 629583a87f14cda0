#include "format/tensor_table.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/flat_map.hpp"
#include "core/names.hpp"
#include "format/properties.hpp"
#include "format/state_tree.hpp"

namespace ckptdb::engine {
namespace {

void encode_record(ExtentWriter& out, const TensorRecord& record) {
  const TensorInfo& info = record.info;
  out.text(info.name);
  out.fixed(info.dtype);
  out.list(info.shape, [&](std::uint64_t length) { out.varint(length); });
  out.text(info.kind);
  encode_properties(out, info.attributes);
  out.varint(record.is_tied() ? 1 : 0);
  if (record.is_tied()) {
    out.text(info.tied_to);
  } else {
    out.list(record.boxes, [&](const Box& box) { encode_box(out, box); });
  }
}

TensorRecord decode_tensor_record(ByteReader& in, ExtentReader& extents) {
  TensorRecord record;
  TensorInfo& info = record.info;
  info.name = in.text();
  check_name_length(info.name);
  info.dtype = in.fixed<DType>();
  info.shape = in.list([&] { return in.varint(); });
  (void)byte_size(info.dtype, info.shape);
  info.kind = in.text();
  info.attributes = decode_properties(in);
  if (in.flag()) {
    info.tied_to = in.text();
    expect(record.is_tied(), "ties a tensor to itself");
  } else {
    info.tied_to = info.name;
    record.boxes = in.list([&] { return decode_box(in, extents, info); });
    expect(boxes_tile(record.boxes, info.shape), "has boxes that do not tile their tensor");
  }
  return record;
}

}  // namespace

std::vector<TableRef> tables_of(std::span<const TensorRecord* const> records) {
  std::vector<TableRef> tables;
  for (const TensorRecord* record : records) {
    for (const Box& box : record->boxes) {
      for (std::uint64_t table = 0; table < box.tables.size(); ++table) {
        tables.push_back({record, &box, table});
      }
    }
  }
  return tables;
}

Section append_tensor_table(ByteWriter& body, std::span<const TensorRecord> records) {
  return append_sorted_table(body, records, encode_record, &ExtentWriter::finish);
}

std::vector<TensorRecord> TensorRecord::decode_block(ByteReader& in) {
  ExtentReader extents(in);
  std::vector<TensorRecord> records;
  while (!in.at_end()) {
    records.push_back(decode_tensor_record(in, extents));
  }
  return records;
}

const TensorRecord& TensorTable::holder_of(const TensorRecord& record) const {
  if (!record.is_tied()) {
    return record;
  }
  const TensorRecord* holder = find(record.info.tied_to);
  if (holder == nullptr || holder->is_tied() || holder->info.dtype != record.info.dtype ||
      holder->info.shape != record.info.shape) {
    fail(ErrorCode::Corruption, "{} ties {} to no tensor like it", quote(file().path().native()),
         quote(record.info.name));
  }
  return *holder;
}

std::vector<const TensorRecord*> TensorTable::under(std::string_view root) const {
  const TensorRecord* itself = find(root);
  return itself != nullptr ? std::vector{itself}
                           : starting_with(root.empty() ? "" : std::string(root) + "/");
}

TensorTableBuilder::TensorTableBuilder(std::size_t count) {
  nodes_.reserve(count);
  records_.reserve(count);
}

TensorRecord& TensorTableBuilder::add(const void* node, TensorInfo info) {
  check_properties(info.attributes);
  nodes_.push_back(node);
  return records_.emplace_back(TensorRecord{std::move(info)});
}

std::vector<std::size_t>& TensorTableBuilder::positions_by_name() {
  if (positions_.size() != records_.size()) {
    std::vector<std::pair<std::string_view, std::size_t>> by_name;
    by_name.reserve(records_.size());
    for (const TensorRecord& record : records_) {
      by_name.emplace_back(record.name(), by_name.size());
    }
    // Numbered names lie in long runs, which suit a merge sort and make std::sort use heapsort.
    std::ranges::stable_sort(by_name, {}, [](const auto& each) { return each.first; });
    positions_.resize(records_.size());
    for (std::size_t position = 0; position < by_name.size(); ++position) {
      positions_[by_name[position].second] = position;
    }
  }
  return positions_;
}

Bytes TensorTableBuilder::encode_tree_of(const Value& tree) {
  const std::vector<std::size_t>& positions = positions_by_name();
  FlatMap<const void*, std::size_t> by_node(nodes_.size());
  for (std::size_t at = 0; at < nodes_.size(); ++at) {
    by_node.try_emplace(nodes_[at], positions[at]);
  }
  return encode_tree(tree, [&](const Value& node) {
    const void* tensor = node.get_if<Tensor>();
    return by_node.at(tensor != nullptr ? tensor : node.get_if<TensorInfo>());
  });
}

std::span<const TensorRecord> TensorTableBuilder::sorted() {
  // Records are large, so each swap puts one record in its final place.
  std::vector<std::size_t>& positions = positions_by_name();
  for (std::size_t at = 0; at < positions.size(); ++at) {
    while (positions[at] != at) {
      std::swap(records_[at], records_[positions[at]]);
      std::swap(positions[at], positions[positions[at]]);
    }
  }
  return records_;
}

}  // namespace ckptdb::engine
