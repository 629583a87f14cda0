#include "torch/writer.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "archive/zip_writer.hpp"
#include "common/flat_tensors.hpp"
#include "common/gather.hpp"
#include "common/nodes.hpp"
#include "common/run_record.hpp"
#include "pickle/writer.hpp"
#include "torch/plain_data.hpp"
#include "torch/storage_types.hpp"

namespace ckptdb::formats::torch {
namespace {

using pickle::Op;

constexpr std::string_view kFolder = "archive/";

/// Those that have no class of storage, but that PyTorch loads from an untyped one.
constexpr auto kUntypedDtypes = std::to_array(
    {DType::UInt16, DType::UInt32, DType::UInt64, DType::Complex32, DType::BComplex32,
     DType::Float8E4M3Fn, DType::Float8E4M3Fnuz, DType::Float8E5M2, DType::Float8E5M2Fnuz,
     DType::Float8E5M3Fnu, DType::Float8E8M0Fnu, DType::Float4E2M1FnX2, DType::Bits8, DType::Bits16,
     DType::Bits1X8, DType::Bits2X4, DType::Bits4X2});

const StorageType* storage_type_of(DType dtype, bool is_quantized) {
  const auto* found = std::ranges::find_if(kStorageTypes, [&](const StorageType& type) {
    return type.dtype == dtype && type.is_quantized == is_quantized;
  });
  return found != kStorageTypes.end() ? found : nullptr;
}

bool is_set(const Properties& attributes, std::string_view name) {
  const bool* flag = property_in<bool>(attributes, name);
  return flag != nullptr && *flag;
}

class TorchPickler final : public pickle::Pickler {
 public:
  TorchPickler(OutputFile& out, std::string root) : Pickler(out), root_(std::move(root)) {}

  /// One entry of the archive for each storage.
  std::vector<OutputFile> storages;
  /// The name of each value that was written as something else, and what became of it.
  std::vector<std::pair<std::string, std::string>> changes;

 private:
  void write_tensor(const TensorInfo& tensor) override {
    if (tensor.attributes.contains(kGgufType)) {
      changes.emplace_back(tensor.name, "blocks of GGUF, as a tensor of their bytes");
    } else if (!tensor.kind.empty() && !tensor.kind.starts_with("torch.")) {
      changes.emplace_back(tensor.name, fmt::format("a {}, as a tensor", tensor.kind));
    }
    const bool requires_grad = is_set(tensor.attributes, "requires_grad") &&
                               (dtype_name(tensor.dtype).find("float") != std::string_view::npos ||
                                dtype_name(tensor.dtype).find("complex") != std::string_view::npos);
    write_as_parameter(tensor.kind == kParameterKind, requires_grad,
                       [&](bool its_own) { write_dense(tensor, its_own); });
  }

  /// `write_data` is told whether the tensor itself requires a gradient.
  template <typename WriteData>
  void write_as_parameter(bool is_parameter, bool requires_grad, const WriteData& write_data) {
    if (!is_parameter) {
      write_data(requires_grad);
      return;
    }
    write_call("torch._utils _rebuild_parameter", [&] {
      write_data(false);
      write_gradient_and_hooks(requires_grad);
    });
  }

  void write_dense(TensorInfo tensor, bool requires_grad) {
    const StorageType* type = storage_type_of(tensor.dtype, false);
    const TensorInfo stored = tensor;
    if (type == nullptr && std::ranges::count(kUntypedDtypes, tensor.dtype) == 0) {
      changes.emplace_back(tensor.name, fmt::format("a tensor of {}, as one of its bytes",
                                                    dtype_name(tensor.dtype)));
      if (item_size(tensor.dtype) > 1) {
        tensor.shape.push_back(item_size(tensor.dtype));
      }
      type = storage_type_of(DType::UInt8, false);
      requires_grad = false;
    }
    write_call(
        type != nullptr ? "torch._utils _rebuild_tensor_v2" : "torch._utils _rebuild_tensor_v3",
        [&] {
          write_view(stored, tensor.shape, type);
          write_gradient_and_hooks(requires_grad);
          if (type == nullptr) {
            write_global(fmt::format("torch {}", dtype_name(tensor.dtype)));
          }
        });
  }

  /// A storage, and the offset, shape and strides of a tensor that is all of it.
  void write_view(const TensorInfo& tensor, const Shape& shape, const StorageType* type) {
    const auto [known, is_new] = storage_keys_.try_emplace({tensor.tied_to, tensor.dtype, type},
                                                           std::to_string(storages.size()));
    if (is_new) {
      storages.emplace_back(fmt::format("{}data/{}", kFolder, known->second)).add(tensor);
    }
    const std::uint64_t bytes = byte_size(tensor.dtype, tensor.shape);
    write_op(Op::Mark);
    write_unnamed("storage");
    write_global(type != nullptr ? fmt::format("torch {}Storage", type->name)
                                 : "torch.storage UntypedStorage");
    write_unnamed(known->second);
    write_unnamed("cpu");
    write_unnamed(
        static_cast<std::int64_t>(type != nullptr ? bytes / item_size(type->dtype) : bytes));
    write_op(Op::Tuple);
    write_op(Op::BinPersId);
    write_unnamed(0);
    write_unnamed(tuple_of(shape));
    write_unnamed(tuple_of(row_major_steps(DType::UInt8, shape)));
  }

  void write_gradient_and_hooks(bool requires_grad) {
    write_unnamed(requires_grad);
    write_call("collections OrderedDict", [] {});
  }

  void write_tagged(const Tagged& tagged, const std::string& name) override {
    if (!write_allowed(tagged, name)) {
      write_plain(tagged, name);
    }
  }

  /// Returns whether it is of a class that PyTorch allows.
  bool write_allowed(const Tagged& tagged, const std::string& name) {
    const std::string& tag = tagged.tag;
    const Value& content = tagged.content;
    const auto call_with_content = [&](std::string_view function) {
      write_call(function, [&] { write(content, name); });
    };
    if (tag == kOrderedDictTag && content.is<Dict>()) {
      write_ordered_dict(tagged, name);
    } else if (tag == "python.Counter") {
      call_with_content("collections Counter");
    } else if (tag == "python.set" && has_plain_members(content)) {
      call_with_content("builtins set");
    } else if (tag == "python.bytearray") {
      call_with_content("builtins bytearray");
    } else if (tag == "python.complex") {
      Cursor parts(Blob::of_text(std::string(text_in(expected<Bytes>(content, name)))));
      write_call("builtins complex", [&] {
        write_unnamed(parts.fixed<double>());
        write_unnamed(parts.fixed<double>());
      });
    } else if (tag == "torch.Size") {
      call_with_content("torch Size");
    } else if (tag == "torch.device") {
      call_with_content("torch device");
    } else if (tag == "torch.dtype" && find_dtype(expected<std::string>(content, name))) {
      write_global("torch " + expected<std::string>(content, name));
    } else if (tag == "torch.sparse") {
      write_sparse(content);
    } else if (tag == "torch.quantized") {
      write_quantized(content);
    } else {
      return false;
    }
    return true;
  }

  static bool has_plain_members(const Value& set) {
    return set.is<List>() && std::ranges::all_of(*set.get_if<List>(), is_plain_key);
  }

  void write_ordered_dict(const Tagged& tagged, const std::string& name) {
    write_call("collections OrderedDict", [] {});
    write_entries(*tagged.content.get_if<Dict>(), name);
    if (!tagged.extra.is<None>()) {
      write_unnamed(Dict{{"_metadata", tagged.extra}});
      write_op(Op::Build);
    }
  }

  void write_sparse(const Value& parts) {
    const auto& layout = expected<std::string>(required_in(parts, "layout"), "layout");
    const auto flag = [&](std::string_view key) {
      return expected<bool>(required_in(parts, key), key);
    };
    write_as_parameter(flag("parameter"), flag("requires_grad"), [&](bool /*requires_grad*/) {
      write_call("torch._utils _rebuild_sparse_tensor", [&] {
        write_call("torch.serialization _get_layout",
                   [&] { write_unnamed("torch.sparse_" + layout); });
        write_op(Op::Mark);
        if (layout != "coo") {
          write_unnamed(required_in(parts, "compressed_indices"));
        }
        write_unnamed(required_in(parts, "indices"));
        write_unnamed(required_in(parts, "values"));
        write_unnamed(Tagged{"torch.Size", required_in(parts, "size")});
        if (layout == "coo") {
          write_unnamed(flag("coalesced"));
        }
        write_op(Op::Tuple);
      });
    });
  }

  void write_quantized(const Value& parts) {
    const auto& values = expected<TensorInfo>(required_in(parts, "values"), "values");
    const StorageType* type = storage_type_of(values.dtype, true);
    if (type == nullptr) {
      malformed("{} is of no dtype that is quantized", quote(values.name));
    }
    const Value* axis = entry_in(parts, "axis");
    write_call("torch._utils _rebuild_qtensor", [&] {
      write_view(values, values.shape, type);
      write_op(Op::Mark);
      write_global(axis != nullptr ? "torch per_channel_affine" : "torch per_tensor_affine");
      write_unnamed(required_in(parts, "scale"));
      write_unnamed(required_in(parts, "zero_point"));
      if (axis != nullptr) {
        write_unnamed(*axis);
      }
      write_op(Op::Tuple);
      write_gradient_and_hooks(false);
    });
  }

  /// Most become their content. That of a record is a dict of its fields, with any other arguments
  /// under the key None.
  void write_plain(const Tagged& tagged, const std::string& name) {
    const auto scalar = scalar_for(tagged);
    const bool is_set = tagged.tag == "python.frozenset" && has_plain_members(tagged.content);
    const Value& plain = scalar ? *scalar : content_of(tagged.content);
    note(name,
         fmt::format("a {}, as {}", type_name_of(tagged), is_set ? "a set" : described(plain)));
    if (scalar) {
      write_unnamed(*scalar);
    } else if (is_set) {
      write_call("builtins set", [&] { write(tagged.content, name); });
    } else {
      write(tagged.content, name);
    }
  }

  static std::string_view described(const Value& plain) {
    return plain.is<Dict>()          ? "a dict"
           : plain.is<List>()        ? "a list"
           : plain.is<Tuple>()       ? "a tuple"
           : plain.is<TensorInfo>()  ? "a tensor"
           : plain.is<std::string>() ? "text"
           : plain.is<Bytes>()       ? "bytes"
           : plain.is<None>()        ? "None"
                                     : "a number";
  }

  /// Protocol 2 has no bytes, and spells them as Latin-1 text.
  void write_bytes(const Bytes& bytes) override {
    std::string text;
    for (const std::byte byte : bytes) {
      if (byte >= std::byte{0x80}) {
        text += static_cast<char>(byte >> 6U | std::byte{0xc0});
      }
      text += static_cast<char>(byte >= std::byte{0x80} ? byte & std::byte{0xbf} : byte);
    }
    write_call("_codecs encode", [&] {
      write_unnamed(std::move(text));
      write_unnamed("latin1");
    });
  }

  void write_huge(const BigInt& number, const std::string& name) override {
    note(name, "an integer of over 2,039 bits, as its bytes, signed and little-endian");
    write_bytes(number.bytes);
  }

  List keys_of(const Dict& entries, const std::string& name) override {
    List keys;
    Dict scalars;
    bool has_changed = false;
    for (const auto& entry : entries) {
      const auto* tagged = entry.first.get_if<Tagged>();
      has_changed |=
          !is_plain_key(tagged != nullptr && tagged->tag == kKeyTag ? tagged->extra : entry.first);
      if (const Value& key = keys.emplace_back(plain_key_for(entry.first));
          sequence_in(key) == nullptr) {
        scalars.emplace_back(key, None());
      }
    }
    if (has_changed) {
      note(name, "a dict with keys of other classes, which are written as numbers or text");
      const auto parts = key_names(scalars);
      if (std::set(parts.begin(), parts.end()).size() < parts.size()) {
        unsupported("{} has two keys that would be equal as plain data",
                    quote(child_name(root_, name)));
      }
    }
    return keys;
  }

  void note(const std::string& name, std::string change) {
    changes.emplace_back(child_name(root_, name), std::move(change));
  }

  std::string root_;
  std::map<std::tuple<std::string, DType, const StorageType*>, std::string> storage_keys_;
};

Value without_tensors(const Value& node, const std::set<std::string>& names) {
  Value rebuilt = with_children(node, "", [&](const Value& child, const std::string& /*name*/) {
    return without_tensors(child, names);
  });
  if (!rebuilt.is<Dict>()) {
    return rebuilt;
  }
  Dict entries = *rebuilt.get_if<Dict>();
  std::erase_if(entries, [&](const auto& entry) {
    const auto* tensor = entry.second.template get_if<TensorInfo>();
    return tensor != nullptr && names.contains(tensor->name);
  });
  return entries;
}

}  // namespace

OutputFile plan_file(const ExportView& snapshot, const Selection& selection, const Path& name,
                     const ExportOptions& options) {
  const std::vector<std::string> buffers = recorded_names(snapshot, "non_persistent");
  const Value tree = without_tensors(snapshot.tree(selection), {buffers.begin(), buffers.end()});
  OutputFile data(fmt::format("{}data.pkl", kFolder));
  TorchPickler pickler(data, selection.root);
  pickler.dump(tree, 2);

  std::vector<OutputFile> entries;
  entries.push_back(std::move(data));
  entries.emplace_back(fmt::format("{}byteorder", kFolder)).add("little");
  std::ranges::move(pickler.storages, std::back_inserter(entries));
  entries.emplace_back(fmt::format("{}version", kFolder)).add("3\n");
  if (options.on_change) {
    for (const auto& [value, change] : pickler.changes) {
      options.on_change(value, change);
    }
  }
  return plan_zip(name, std::move(entries));
}

}  // namespace ckptdb::formats::torch
