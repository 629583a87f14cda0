#include "pickle/writer.hpp"

#include <bit>

#include "common/nodes.hpp"
#include "pickle/numpy.hpp"

namespace ckptdb::formats::pickle {
namespace {

class NumpyPickler final : public Pickler {
 public:
  using Pickler::Pickler;

 private:
  void write_tensor(const TensorInfo& tensor) override {
    write_call("numpy.core.multiarray _reconstruct", [&] {
      write_global("numpy ndarray");
      write_unnamed(Tuple{{0}});
      write_bytes(copy_of("b"));
    });
    write_op(Op::Mark);
    write_unnamed(1);
    write_unnamed(tuple_of(tensor.shape));
    write_dtype(tensor.dtype, tensor.name);
    write_unnamed(false);
    write_op(Op::BinBytes8, byte_size(tensor.dtype, tensor.shape));
    out().add(tensor);
    write_op(Op::Tuple);
    write_op(Op::Build);
  }

  void write_tagged(const Tagged& tagged, const std::string& name) override {
    if (tagged.tag == kOrderedDictTag) {
      write(tagged.content, name);
    } else if (tagged.tag.starts_with(kNumpyScalarTag) && tagged.content.is<Bytes>()) {
      write_call("numpy.core.multiarray scalar", [&] {
        write_dtype(find_dtype(tagged.tag.substr(kNumpyScalarTag.size())), name);
        write_unnamed(tagged.content);
      });
    } else {
      unsupported("{} is a {}, which this format cannot hold", quote(name), quote(tagged.tag));
    }
  }

  void write_bytes(const Bytes& bytes) override {
    write_op(Op::BinBytes8, std::uint64_t{bytes.size()});
    out().add(text_in(bytes));
  }

  void write_dtype(std::optional<DType> dtype, const std::string& name) {
    const auto code = dtype ? NumpyType::code_of(*dtype) : std::nullopt;
    if (!code) {
      unsupported("{} is {}, which this format cannot hold", quote(name),
                  dtype ? dtype_name(*dtype) : "no number");
    }
    write_global("numpy dtype");
    write_unnamed(Tuple{{code->substr(1), false, true}});
    write_op(Op::Reduce);
    write_unnamed(Tuple{{3, code->substr(0, 1), None(), None(), None(), -1, -1, 0}});
    write_op(Op::Build);
  }
};

}  // namespace

void Pickler::dump(const Value& tree, std::uint8_t protocol) {
  find_links(tree);
  write_op(Op::Proto, protocol);
  write(tree, "");
  write_op(Op::Stop);
}

void Pickler::find_links(const Value& node) {
  if (const auto* link = node.get_if<Link>()) {
    targets_.try_emplace(link->target);
  }
  for (const Child& child : children_in(node)) {
    find_links(*child.value);
  }
}

/// A tagged value has the name of its content, and so is remembered after it, in its place.
void Pickler::remember(const std::string& name) {
  if (const auto target = targets_.find(name); target != targets_.end() && unnamed_depth_ == 0) {
    write_op(Op::LongBinPut, target->second.emplace(remembered_++));
  }
}

void Pickler::write(const Value& node, const std::string& name) {
  if (const auto* link = node.get_if<Link>()) {
    const auto number = targets_[link->target];
    if (!number) {
      unsupported("{} closes a cycle, which this format cannot hold", quote(name));
    }
    write_op(Op::LongBinGet, *number);
  } else if (const auto* tensor = node.get_if<TensorInfo>()) {
    write_tensor(*tensor);
  } else if (const auto* tagged = node.get_if<Tagged>()) {
    write_tagged(*tagged, name);
    remember(name);
  } else if (const auto* dict = node.get_if<Dict>()) {
    // A dict or a list is remembered before it is filled, so that it can contain itself.
    write_op(Op::EmptyDict);
    remember(name);
    write_entries(*dict, name);
  } else if (sequence_in(node) != nullptr) {
    if (node.is<List>()) {
      write_op(Op::EmptyList);
      remember(name);
    }
    write_op(Op::Mark);
    for (const Child& child : children_in(node)) {
      write(*child.value, child_name(name, child.part));
    }
    write_op(node.is<List>() ? Op::Appends : Op::Tuple);
    remember(name);
  } else {
    write_scalar(node, name);
  }
}

void Pickler::write_unnamed(const Value& value) {
  ++unnamed_depth_;
  write(value, "");
  --unnamed_depth_;
}

List Pickler::keys_of(const Dict& entries, const std::string& /*name*/) {
  List keys;
  for (const auto& entry : entries) {
    keys.push_back(entry.first);
  }
  return keys;
}

void Pickler::write_entries(const Dict& entries, const std::string& name) {
  const auto parts = key_names(entries);
  const List keys = keys_of(entries, name);
  write_op(Op::Mark);
  for (std::size_t at = 0; at < parts.size(); ++at) {
    write_unnamed(keys[at]);
    write(entries[at].second, child_name(name, parts[at]));
  }
  write_op(Op::SetItems);
}

void Pickler::write_global(std::string_view module_and_name) {
  const std::size_t space = module_and_name.find(' ');
  write_op(Op::Global);
  out_.add(
      fmt::format("{}\n{}\n", module_and_name.substr(0, space), module_and_name.substr(space + 1)));
}

void Pickler::write_huge(const BigInt& number, const std::string& /*name*/) {
  write_op(Op::Long4, static_cast<std::uint32_t>(number.bytes.size()));
  out_.add(text_in(number.bytes));
}

/// No text in a snapshot is too long for a length of 32 bits.
void Pickler::write_scalar(const Value& node, const std::string& name) {
  if (const auto* text = node.get_if<std::string>()) {
    write_op(Op::BinUnicode, static_cast<std::uint32_t>(text->size()));
    out_.add(*text);
  } else if (const auto* bytes = node.get_if<Bytes>()) {
    write_bytes(*bytes);
  } else if (const auto* big = node.get_if<BigInt>()) {
    const std::size_t size = big->bytes.size();
    if (size <= UINT8_MAX) {
      write_op(Op::Long1, static_cast<std::uint8_t>(size));
      out_.add(text_in(big->bytes));
    } else {
      write_huge(*big, name);
    }
  } else if (const auto* integer = node.get_if<std::int64_t>()) {
    std::in_range<std::int32_t>(*integer)
        ? write_op(Op::BinInt, static_cast<std::int32_t>(*integer))
        : write_op(Op::Long1, std::uint8_t{8}, *integer);
  } else if (const auto* real = node.get_if<double>()) {
    write_op(Op::BinFloat, __builtin_bswap64(std::bit_cast<std::uint64_t>(*real)));
  } else {
    write_op(node.is<None>() ? Op::None : *node.get_if<bool>() ? Op::NewTrue : Op::NewFalse);
  }
}

void write_numpy_pickle(const Value& tree, OutputFile& out) { NumpyPickler(out).dump(tree, 4); }

}  // namespace ckptdb::formats::pickle
