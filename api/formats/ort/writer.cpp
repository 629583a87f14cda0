#include "common/blob.hpp"
#include "ort/checkpoint.hpp"
#include "ort/schema.hpp"

namespace ckptdb::formats::ort {
namespace {

using AnyTable = flatbuffers::Offset<flatbuffers::Table>;
using flatbuffers::uoffset_t;

constexpr std::uint64_t kWidestItem = 8;

std::uint64_t size_of(const Contents::Named& named) {
  return byte_size(named.tensor.dtype, named.tensor.shape);
}

void add_data(OutputFile& file, const Contents::Named& named) {
  named.is_zeros ? file.add(OutputFile::Repeated{std::string(1, '\0'), size_of(named)})
                 : file.add(named.tensor);
}

/// The builder gets only the tables. Offsets lead forward, so the tensors' vectors can follow all
/// that it makes, and need never be in memory.
class CheckpointWriter {
 public:
  CheckpointWriter(const Contents& contents, const Path& name)
      : contents_(contents), inside_(name), outside_(with_suffix(name, kExternalSuffix)) {
    constexpr std::uint64_t kMostInside = std::uint64_t{1800} << 20U;
    std::uint64_t bytes = 0;
    const auto count = [&](const std::vector<Contents::Named>& tensors) {
      for (const Contents::Named& named : tensors) {
        bytes += size_of(named) + named.name.size() + 128;
      }
    };
    count(contents.trainable);
    count(contents.frozen);
    for (const Contents::State& state : contents.optimizer.value_or(Contents::Group()).states) {
      count(state.momentums);
    }
    is_large_ = bytes >= kMostInside;
  }

  std::vector<OutputFile> run(const Properties& properties) {
    const AnyTable module = module_state();
    const auto groups = builder_.CreateVector(
        contents_.optimizer ? std::vector{group(*contents_.optimizer)} : std::vector<AnyTable>());
    const AnyTable bag = property_bag(properties);
    builder_.Finish(table([&] {
                      builder_.AddElement(field_of(RootSlot::Version), kVersion, 0);
                      builder_.AddOffset(field_of(RootSlot::Module), module);
                      builder_.AddOffset(field_of(RootSlot::Groups), groups);
                      builder_.AddOffset(field_of(RootSlot::Properties), bag);
                    }),
                    kIdentifier);
    append_vectors();
    return is_large_ ? std::vector{outside_, inside_} : std::vector{inside_};
  }

 private:
  struct DeferredTensor {
    uoffset_t field_from_end;
    const Contents::Named* tensor;
  };

  template <typename AddFields>
  AnyTable table(const AddFields& add_fields) {
    const uoffset_t start = builder_.StartTable();
    add_fields();
    return {builder_.EndTable(start)};
  }

  AnyTable tensor(const Contents::Named& named) {
    const auto type = static_cast<std::int32_t>(kTypesWritten.code_of(named.tensor));
    const Shape shape = contents_.is_nominal ? Shape() : named.tensor.shape;
    const auto name = builder_.CreateString(named.name);
    const auto dims = builder_.CreateVector(shape);
    return table([&] {
      builder_.AddOffset(field_of(TensorSlot::Name), name);
      builder_.AddOffset(field_of(TensorSlot::Dims), dims);
      builder_.AddElement(field_of(TensorSlot::Type), type, 0);
      if (is_large_ && size_of(named) > 0) {
        outside_.pad_to(kWidestItem);
        builder_.AddElement<std::int64_t>(field_of(TensorSlot::ExternalOffset),
                                          static_cast<std::int64_t>(outside_.size()), -1);
        add_data(outside_, named);
      } else {
        builder_.AddElement<uoffset_t>(field_of(TensorSlot::RawData), 1, 0);
        deferred_.push_back({builder_.GetSize(), &named});
      }
    });
  }

  auto tensors(const std::vector<Contents::Named>& all) {
    std::vector<AnyTable> tables;
    tables.reserve(all.size());
    for (const Contents::Named& named : all) {
      tables.push_back(tensor(named));
    }
    return builder_.CreateVector(tables);
  }

  AnyTable module_state() {
    const auto trainable = tensors(contents_.trainable);
    const auto frozen = tensors(contents_.frozen);
    return table([&] {
      builder_.AddOffset(field_of(ModuleSlot::Trainable), trainable);
      builder_.AddOffset(field_of(ModuleSlot::Frozen), frozen);
      builder_.AddElement<std::uint8_t>(field_of(ModuleSlot::IsNominal),
                                        contents_.is_nominal ? 1 : 0, 0);
      builder_.AddElement<std::uint8_t>(field_of(ModuleSlot::HasExternalData), is_large_ ? 1 : 0,
                                        0);
    });
  }

  AnyTable group(const Contents::Group& optimizer) {
    std::vector<AnyTable> tables;
    for (const Contents::State& state : optimizer.states) {
      const auto name = builder_.CreateString(state.parameter);
      const auto momentums = tensors(state.momentums);
      tables.push_back(table([&] {
        builder_.AddOffset(field_of(StateSlot::Name), name);
        builder_.AddOffset(field_of(StateSlot::Momentums), momentums);
      }));
    }
    const auto states = builder_.CreateVector(tables);
    const auto name = builder_.CreateString("group0");
    return table([&] {
      builder_.AddOffset(field_of(GroupSlot::Name), name);
      builder_.AddElement<std::int64_t>(field_of(GroupSlot::Step), optimizer.step, 0);
      builder_.AddElement(field_of(GroupSlot::InitialRate), optimizer.initial_rate, 0.0F);
      builder_.AddOffset(field_of(GroupSlot::States), states);
    });
  }

  AnyTable property_bag(const Properties& properties) {
    std::array<std::vector<AnyTable>, 3> tables;
    for (const auto& property : properties) {
      const Property& value = property.second;
      const auto* text = std::get_if<std::string>(&value);
      const auto* real = std::get_if<double>(&value);
      const auto* integer = std::get_if<std::int64_t>(&value);
      if (text == nullptr && real == nullptr && integer == nullptr &&
          !std::holds_alternative<bool>(value)) {
        unsupported("the property {} is a list, which ONNX Runtime cannot hold",
                    quote(property.first));
      }
      const auto name = builder_.CreateString(property.first);
      const auto string = text != nullptr ? builder_.CreateString(*text)
                                          : flatbuffers::Offset<flatbuffers::String>();
      const BagSlot slot = text != nullptr   ? BagSlot::Strings
                           : real != nullptr ? BagSlot::Floats
                                             : BagSlot::Ints;
      tables.at(static_cast<std::size_t>(slot)).push_back(table([&] {
        const flatbuffers::voffset_t field = field_of(PropertySlot::Value);
        builder_.AddOffset(field_of(PropertySlot::Name), name);
        text != nullptr   ? builder_.AddOffset(field, string)
        : real != nullptr ? builder_.AddElement(field, static_cast<float>(*real))
                          : builder_.AddElement<std::int64_t>(field, integer != nullptr ? *integer
                                                                     : std::get<bool>(value) ? 1
                                                                                             : 0);
      }));
    }
    const std::array vectors{builder_.CreateVector(tables[0]), builder_.CreateVector(tables[1]),
                             builder_.CreateVector(tables[2])};
    return table([&] {
      for (std::size_t slot = 0; slot < vectors.size(); ++slot) {
        builder_.AddOffset(field_of(slot), vectors[slot]);
      }
    });
  }

  /// Each has its length just before a multiple of 8.
  void append_vectors() {
    const auto padding_after = [](std::uint64_t size) {
      return (kWidestItem + sizeof(uoffset_t) - size % kWidestItem) % kWidestItem;
    };
    std::uint64_t end = builder_.GetSize();
    for (const auto& [field_from_end, named] : deferred_) {
      const uoffset_t field = builder_.GetSize() - field_from_end;
      end += padding_after(end);
      flatbuffers::WriteScalar(builder_.GetBufferPointer() + field,
                               static_cast<uoffset_t>(end - field));
      end += sizeof(uoffset_t) + size_of(*named);
    }
    inside_.add(text_in(std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize()))));
    for (const DeferredTensor& each : deferred_) {
      std::string head(padding_after(inside_.size()), '\0');
      append_fixed(head, static_cast<uoffset_t>(size_of(*each.tensor)));
      inside_.add(head);
      add_data(inside_, *each.tensor);
    }
  }

  const Contents& contents_;
  OutputFile inside_;
  OutputFile outside_;
  bool is_large_ = false;
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<DeferredTensor> deferred_;
};

}  // namespace

std::vector<OutputFile> plan_files(const Contents& contents, const Properties& properties,
                                   const Path& name) {
  return CheckpointWriter(contents, name).run(properties);
}

}  // namespace ckptdb::formats::ort
