#include "format/tensor_table.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/names.hpp"
#include "format/properties.hpp"
#include "format/state_tree.hpp"

namespace ckptdb::engine {
namespace {

constexpr std::uint64_t kBlockBytes = 4 * kKiB;

const std::string& name_of(const TensorRecord& record) { return record.info.name; }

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

template <typename Items, typename Name>
bool strictly_sorted(const Items& items, const Name& name) {
  return std::ranges::adjacent_find(items, std::greater_equal<>(), name) == items.end();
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
  ByteWriter directory;
  for (auto record = records.begin(); record != records.end();) {
    directory.text(name_of(*record));
    ExtentWriter block;
    for (; record != records.end() && block.size() < kBlockBytes; ++record) {
      encode_record(block, *record);
    }
    directory.fixed(append_section(body, block.finish()));
  }
  return append_section(body, directory.bytes());
}

std::vector<TensorRecord> decode_tensor_block(ByteReader& in) {
  ExtentReader extents(in);
  std::vector<TensorRecord> records;
  while (!in.at_end()) {
    records.push_back(decode_tensor_record(in, extents));
  }
  expect(!records.empty() && strictly_sorted(records, name_of), "is not in order of name");
  return records;
}

const TensorRecord* TensorTable::find(std::string_view name) const {
  const auto& blocks = directory().blocks;
  const auto after = std::ranges::upper_bound(blocks, name, std::less<>(), &Block::first_name);
  if (after == blocks.begin()) {
    return nullptr;
  }
  const auto& records = records_in(static_cast<std::size_t>(after - blocks.begin()) - 1);
  const auto found = std::ranges::lower_bound(records, name, std::less<>(), name_of);
  return found != records.end() && name_of(*found) == name ? &*found : nullptr;
}

const TensorRecord& TensorTable::holder_of(const TensorRecord& record) const {
  if (!record.is_tied()) {
    return record;
  }
  const TensorRecord* holder = find(record.info.tied_to);
  if (holder == nullptr || holder->is_tied() || holder->info.dtype != record.info.dtype ||
      holder->info.shape != record.info.shape) {
    fail(ErrorCode::Corruption, "{} ties {} to no tensor like it", quote(file_.path().native()),
         quote(record.info.name));
  }
  return *holder;
}

std::vector<const TensorRecord*> TensorTable::all() const {
  std::vector<const TensorRecord*> records;
  for (std::size_t block = 0; block < directory().blocks.size(); ++block) {
    for (const TensorRecord& record : records_in(block)) {
      records.push_back(&record);
    }
  }
  return records;
}

const TensorTable::Directory& TensorTable::directory() const {
  return directory_.get([&] {
    return read_section(file_, header_size_, section_, [](ByteReader& in) {
      std::vector<Block> blocks;
      while (!in.at_end()) {
        blocks.push_back({in.text(), decode_section(in)});
      }
      expect(strictly_sorted(blocks, &Block::first_name), "is not in order of name");
      std::vector<Lazy<std::vector<TensorRecord>>> records(blocks.size());
      return Directory{std::move(blocks), std::move(records)};
    });
  });
}

const std::vector<TensorRecord>& TensorTable::records_in(std::size_t block) const {
  const auto& blocks = directory().blocks;
  return directory().records[block].get([&] {
    return read_section(file_, header_size_, blocks[block].section, [&](ByteReader& in) {
      auto records = decode_tensor_block(in);
      const bool is_last = block + 1 == blocks.size();
      expect(name_of(records.front()) == blocks[block].first_name &&
                 (is_last || name_of(records.back()) < blocks[block + 1].first_name),
             "does not match its directory");
      return records;
    });
  });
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

std::vector<std::size_t> TensorTableBuilder::positions_by_name() const {
  std::vector<std::size_t> by_name(records_.size());
  std::iota(by_name.begin(), by_name.end(), 0);
  // Numbered names lie in long runs, which suit a merge sort and make std::sort use heapsort.
  std::ranges::stable_sort(
      by_name, {}, [&](std::size_t at) -> const std::string& { return records_[at].info.name; });
  std::vector<std::size_t> positions(records_.size());
  for (std::size_t position = 0; position < by_name.size(); ++position) {
    positions[by_name[position]] = position;
  }
  return positions;
}

Bytes TensorTableBuilder::encode_tree_of(const Value& tree) const {
  const std::vector<std::size_t> positions = positions_by_name();
  std::unordered_map<const void*, std::size_t> by_node(nodes_.size());
  for (std::size_t at = 0; at < nodes_.size(); ++at) {
    by_node.emplace(nodes_[at], positions[at]);
  }
  return encode_tree(tree, [&](const Value& node) {
    const void* tensor = node.get_if<Tensor>();
    return by_node.at(tensor != nullptr ? tensor : node.get_if<TensorInfo>());
  });
}

std::span<const TensorRecord> TensorTableBuilder::sorted() {
  // Records are large, so each swap puts one record in its final place.
  std::vector<std::size_t> positions = positions_by_name();
  for (std::size_t at = 0; at < positions.size(); ++at) {
    while (positions[at] != at) {
      std::swap(records_[at], records_[positions[at]]);
      std::swap(positions[at], positions[positions[at]]);
    }
  }
  return records_;
}

}  // namespace ckptdb::engine
