#pragma once

// Writes a state tree as a pickle. Plain values take only the opcodes that PyTorch's restricted
// unpickler knows, and each format says how it spells the rest.

#include <string>
#include <string_view>
#include <unordered_map>

#include "common/output_plan.hpp"
#include "pickle/opcodes.hpp"

namespace ckptdb::formats::pickle {

class Pickler {
 public:
  explicit Pickler(OutputFile& out) : out_(out) {}
  Pickler(const Pickler&) = delete;
  Pickler& operator=(const Pickler&) = delete;
  virtual ~Pickler() = default;

  /// Writes one whole pickle. What a link leads to is one object in it.
  void dump(const Value& tree, std::uint8_t protocol);

 protected:
  // Each leaves one object on the stack. `name` is the node's own.
  virtual void write_tensor(const TensorInfo& tensor) = 0;
  virtual void write_tagged(const Tagged& tagged, const std::string& name) = 0;
  virtual void write_bytes(const Bytes& bytes) = 0;
  /// An integer of over 255 bytes.
  virtual void write_huge(const BigInt& number, const std::string& name);
  /// What to write for each key of the dict.
  [[nodiscard]] virtual List keys_of(const Dict& entries, const std::string& name);

  void write(const Value& node, const std::string& name);
  /// For a value that is no node of the tree, and so is never linked to.
  void write_unnamed(const Value& value);
  /// Adds the entries to the dict that is on the stack.
  void write_entries(const Dict& entries, const std::string& name);
  /// Calls a function, given as "module name", with the arguments that `write_arguments` writes.
  template <typename WriteArguments>
  void write_call(std::string_view function, const WriteArguments& write_arguments) {
    write_global(function);
    write_op(Op::Mark);
    write_arguments();
    write_op(Op::Tuple);
    write_op(Op::Reduce);
  }
  void write_global(std::string_view module_and_name);

  template <typename... Arguments>
  void write_op(Op op, Arguments... arguments) {
    std::string bytes(1, static_cast<char>(op));
    (append_fixed(bytes, arguments), ...);
    out_.add(bytes);
  }

  [[nodiscard]] OutputFile& out() { return out_; }

 private:
  void find_links(const Value& node);
  void remember(const std::string& name);
  void write_scalar(const Value& node, const std::string& name);

  OutputFile& out_;
  /// By name, each target of a link, and its number in the memo once it has been written.
  std::unordered_map<std::string, std::optional<std::uint32_t>> targets_;
  std::uint32_t remembered_ = 0;
  int unnamed_depth_ = 0;
};

/// A pickle of protocol 4, which Python loads with NumPy alone. Each tensor becomes an array of the
/// dtype that it claims. Throws Unsupported, naming it, for what is not plain data.
void write_numpy_pickle(const Value& tree, OutputFile& out);

}  // namespace ckptdb::formats::pickle
