#include "pickle/writer.hpp"

#include <bit>

#include "common/blob.hpp"
#include "common/nodes.hpp"
#include "pickle/numpy.hpp"

namespace ckptdb::formats::pickle {
namespace {

/// The opcodes are those that the reader's Op names.
class Pickler {
 public:
  explicit Pickler(OutputFile& out) : out_(out) {}

  void write(const Value& node, const std::string& name) {
    const auto* tagged = node.get_if<Tagged>();
    if (const auto* tensor = node.get_if<TensorInfo>()) {
      write_array(*tensor);
    } else if (tagged != nullptr && tagged->tag.starts_with(kNumpyScalarTag) &&
               tagged->content.is<Bytes>()) {
      out_.add("cnumpy.core.multiarray\nscalar\n");
      write_dtype(find_dtype(tagged->tag.substr(kNumpyScalarTag.size())), name);
      write(tagged->content, name);
      out_.add("\x86R");
    } else if (tagged != nullptr && tagged->tag != kOrderedDictTag) {
      unsupported("{} is a {}, which this format cannot hold", quote(name), quote(tagged->tag));
    } else if (const auto* dict = content_of(node).get_if<Dict>()) {
      out_.add("}(");
      const auto parts = key_names(*dict);
      for (std::size_t at = 0; at < parts.size(); ++at) {
        write((*dict)[at].first, name);
        write((*dict)[at].second, child_name(name, parts[at]));
      }
      out_.add("u");
    } else if (sequence_in(node) != nullptr) {
      out_.add(node.is<Tuple>() ? "(" : "](");
      for (const Child& child : children_in(node)) {
        write(*child.value, child_name(name, child.part));
      }
      out_.add(node.is<Tuple>() ? "t" : "e");
    } else {
      write_scalar(node);
    }
  }

 private:
  template <typename Number>
  void write_opcode(char opcode, Number argument) {
    std::string bytes(1, opcode);
    append_fixed(bytes, argument);
    out_.add(bytes);
  }

  void write_scalar(const Value& node) {
    if (const auto* text = node.get_if<std::string>()) {
      write_opcode('\x8d', std::uint64_t{text->size()});
      out_.add(*text);
    } else if (const auto* bytes = node.get_if<Bytes>()) {
      write_opcode('\x8e', std::uint64_t{bytes->size()});
      out_.add(text_in(*bytes));
    } else if (const auto* big = node.get_if<BigInt>()) {
      write_opcode('\x8b', static_cast<std::uint32_t>(big->bytes.size()));
      out_.add(text_in(big->bytes));
    } else if (const auto* integer = node.get_if<std::int64_t>()) {
      out_.add("\x8a");
      write_opcode(8, *integer);
    } else if (const auto* real = node.get_if<double>()) {
      write_opcode('G', __builtin_bswap64(std::bit_cast<std::uint64_t>(*real)));
    } else {
      out_.add(node.is<None>() ? "N" : *node.get_if<bool>() ? "\x88" : "\x89");
    }
  }

  void write_dtype(std::optional<DType> dtype, const std::string& name) {
    const auto code = dtype ? numpy_code_of(*dtype) : std::nullopt;
    if (!code) {
      unsupported("{} is {}, which this format cannot hold", quote(name),
                  dtype ? dtype_name(*dtype) : "no number");
    }
    out_.add("cnumpy\ndtype\n");
    write(Tuple{{std::string(*code), false, true}}, name);
    out_.add("R");
    write(Tuple{{3, item_size(*dtype) == 1 ? "|" : "<", None(), None(), None(), -1, -1, 0}}, name);
    out_.add("b");
  }

  void write_array(const TensorInfo& tensor) {
    out_.add("cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n");
    write(Tuple{{0}}, tensor.name);
    write(copy_of("b"), tensor.name);
    out_.add("\x87R(");
    write(1, tensor.name);
    List lengths;
    for (const std::uint64_t length : tensor.shape) {
      lengths.emplace_back(static_cast<std::int64_t>(length));
    }
    write(Tuple{std::move(lengths)}, tensor.name);
    write_dtype(tensor.dtype, tensor.name);
    write(false, tensor.name);
    write_opcode('\x8e', byte_size(tensor.dtype, tensor.shape));
    out_.add(tensor);
    out_.add("tb");
  }

  OutputFile& out_;
};

}  // namespace

void write_pickle(const Value& tree, OutputFile& out) {
  out.add("\x80\x04");
  Pickler(out).write(tree, "");
  out.add(".");
}

}  // namespace ckptdb::formats::pickle
