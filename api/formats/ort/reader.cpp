#include <sys/mman.h>

#include <cerrno>
#include <set>

#include "common/blob.hpp"
#include "common/stream_file.hpp"
#include "ort/checked_table.hpp"
#include "ort/checkpoint.hpp"

namespace ckptdb::formats::ort {
namespace {

/// A file, which must not be empty, as read-only memory. The parser jumps about in a small part.
class MappedFile {
 public:
  explicit MappedFile(const Path& path) {
    const std::uint64_t size = size_of_file(path);
    const StreamFile file = StreamFile::open(path);
    void* const memory = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
    if (memory == MAP_FAILED) {
      throw Error("map", path, errno);
    }
    bytes_ = {static_cast<std::uint8_t*>(memory), size};
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() { ::munmap(bytes_.data(), bytes_.size()); }

  [[nodiscard]] std::span<const std::uint8_t> bytes() const { return bytes_; }

 private:
  std::span<std::uint8_t> bytes_;
};

void add_once(Dict& dict, std::set<std::string>& keys, const std::string& key, Value value) {
  if (!keys.insert(key).second) {
    malformed("it lists {} twice", quote(key));
  }
  dict.emplace_back(key, std::move(value));
}

class CheckpointReader {
 public:
  explicit CheckpointReader(const Path& path) : path_(path) {}

  Checkpoint read() {
    const CheckedTable root = buffer_.root();
    if (const auto version = root.number<std::int32_t>(RootSlot::Version);
        version < 1 || version > kVersion) {
      unsupported("it is of version {}, and only 1 and 2 are known", version);
    }
    Dict state{{std::string(kModelKey), parameters_in(root.table(RootSlot::Module))}};
    if (const auto groups = root.tables(RootSlot::Groups); !groups.empty()) {
      state.emplace_back(std::string(kOptimizerKey), optimizer_of(groups));
    }
    return {std::move(state), properties_in(root.table(RootSlot::Properties))};
  }

 private:
  Dict parameters_in(const CheckedTable& module) {
    const bool is_nominal = module.number<std::uint8_t>(ModuleSlot::IsNominal) != 0;
    Dict parameters;
    std::set<std::string> names;
    for (const ModuleSlot slot : {ModuleSlot::Trainable, ModuleSlot::Frozen}) {
      for (const CheckedTable& table : module.tables(slot)) {
        Tensor tensor = is_nominal ? inside_.tensor_at(0, dtype_of(table), {0}) : tensor_of(table);
        tensor.attributes["requires_grad"] = slot == ModuleSlot::Trainable;
        if (is_nominal) {
          tensor.attributes.emplace(kNominal, true);
        }
        add_once(parameters, names, table.text(TensorSlot::Name), std::move(tensor));
      }
    }
    return parameters;
  }

  static DType dtype_of(const CheckedTable& tensor) {
    return kTypesRead.dtype_of(tensor.number<std::int32_t>(TensorSlot::Type));
  }

  Tensor tensor_of(const CheckedTable& table) {
    const DType dtype = dtype_of(table);
    const auto dims = table.vector<std::int64_t>(TensorSlot::Dims);
    Shape shape(std::min<std::uint64_t>(dims.size() / sizeof(std::int64_t), limits::kRank + 1));
    std::ranges::copy(std::as_bytes(dims).first(std::span(shape).size_bytes()),
                      std::as_writable_bytes(std::span(shape)).begin());
    const std::uint64_t size = byte_size(dtype, shape);
    const auto offset = table.number<std::int64_t>(TensorSlot::ExternalOffset, -1);
    if (offset >= 0 && !outside_) {
      outside_ = Blob::of_file(with_suffix(path_, kExternalSuffix));
    }
    check_expansion(tensor_bytes_ += size, inside_.size + (outside_ ? outside_->size : 0));
    if (offset >= 0) {
      return about_file(with_suffix(path_, kExternalSuffix).filename(), "its external data", [&] {
        return outside_->tensor_at(static_cast<std::uint64_t>(offset), dtype, shape);
      });
    }
    const auto data = table.vector<std::uint8_t>(TensorSlot::RawData);
    if (data.size() != size) {
      malformed("the shape of {} takes {} bytes, and it has {}",
                quote(table.text(TensorSlot::Name)), size, data.size());
    }
    return inside_.tensor_at(data.empty() ? 0 : buffer_.offset_of(data.data()), dtype, shape);
  }

  /// It does not say what optimizer it had, but ONNX Runtime has only these two.
  Value optimizer_of(const std::vector<CheckedTable>& tables) {
    List groups;
    Dict state;
    std::set<std::string> names;
    bool is_sgd = false;
    for (const CheckedTable& group : tables) {
      const auto step = group.number<std::int64_t>(GroupSlot::Step);
      List parameters;
      for (const CheckedTable& each : group.tables(GroupSlot::States)) {
        const auto momentums = each.tables(StateSlot::Momentums);
        is_sgd = momentums.size() < 2;
        parameters.emplace_back(each.text(StateSlot::Name));
        add_once(state, names, *parameters.back().get_if<std::string>(), slots_of(momentums, step));
      }
      groups.emplace_back(Dict{{"name", group.text(GroupSlot::Name)},
                               {"step", step},
                               {"lr", double{group.number<float>(GroupSlot::InitialRate)}},
                               {"params", std::move(parameters)}});
    }
    return Dict{{"class", is_sgd ? "SGD" : "AdamW"},
                {"param_groups", std::move(groups)},
                {"state", std::move(state)}};
  }

  Dict slots_of(const std::vector<CheckedTable>& momentums, std::int64_t step) {
    const auto keys =
        momentums.size() < 2 ? std::span<const std::string_view>(kSgdSlots) : kAdamSlots;
    Dict slots{{"step", step}};
    std::set<std::string> seen;
    for (const CheckedTable& momentum : momentums) {
      const std::string name = momentum.text(TensorSlot::Name);
      if (name != "momentum0" && (name != "momentum1" || keys.size() < 2)) {
        unsupported("its optimizer has the unknown state {}", quote(name));
      }
      add_once(slots, seen, std::string(keys[name == "momentum0" ? 0 : 1]), tensor_of(momentum));
    }
    return slots;
  }

  static Properties properties_in(const CheckedTable& bag) {
    Properties properties;
    for (const CheckedTable& each : bag.tables(BagSlot::Ints)) {
      properties[each.text(PropertySlot::Name)] = each.number<std::int64_t>(PropertySlot::Value);
    }
    for (const CheckedTable& each : bag.tables(BagSlot::Floats)) {
      properties[each.text(PropertySlot::Name)] = double{each.number<float>(PropertySlot::Value)};
    }
    for (const CheckedTable& each : bag.tables(BagSlot::Strings)) {
      properties[each.text(PropertySlot::Name)] = each.text(PropertySlot::Value);
    }
    return properties;
  }

  const Path& path_;
  MappedFile mapped_{path_};
  CheckedTable::Buffer buffer_{mapped_.bytes()};
  Blob inside_ = Blob::of_file(path_);
  std::optional<Blob> outside_;
  std::uint64_t tensor_bytes_ = 0;
};

}  // namespace

Checkpoint read_checkpoint(const Path& file) {
  return about_file(file, "an ONNX Runtime checkpoint", [&] {
    const Blob whole = Blob::of_file(file);
    if (whole.part(4, 4).text(4) != kIdentifier || whole.size >= FLATBUFFERS_MAX_BUFFER_SIZE) {
      malformed("it lacks the mark {}, or is over 2 GiB", kIdentifier);
    }
    return CheckpointReader(file).read();
  });
}

}  // namespace ckptdb::formats::ort
