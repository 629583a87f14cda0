#pragma once

// Turns PyTorch's tensors, sizes, dtypes and devices in a pickle into the values that a save from
// Python would store. Equal views of one storage become tied tensors.

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "pickle/values.hpp"

namespace ckptdb::formats::torch {

/// Whether the object is a call that makes a tensor.
[[nodiscard]] bool makes_tensor(const pickle::Object& object);

/// What a pickle says of a storage that lies outside it.
struct StorageId {
  std::string key;
  DType dtype;  ///< UInt8 if it has none.
  std::uint64_t bytes;
  // The part of it that is meant, which is all of it since PyTorch 0.4.
  std::uint64_t view_offset = 0;
  std::uint64_t view_bytes;

  StorageId(const pickle::Pickle& pickle, const pickle::Object& persistent);
};

class TensorMaker {
 public:
  /// `storages` has each key. Both must outlive this.
  TensorMaker(const pickle::Pickle& pickle, const std::map<std::string, Blob>& storages)
      : pickle_(pickle), storages_(storages) {}

  /// Nothing if the object is none of those.
  [[nodiscard]] std::optional<Value> make(const pickle::Object& object, pickle::ValueMaker& values,
                                          const pickle::Place& place);

  /// A tensor as a state dict has it: no parameter, and with no gradient. Ties are kept.
  [[nodiscard]] Value detached(const Value& value);

 private:
  using View = std::tuple<std::string, DType, std::uint64_t, Shape, Shape, std::string, bool>;

  struct Role {
    bool is_parameter = false;
    bool requires_grad = false;

    void apply_to(Tensor& tensor) const;
  };

  Value rebuild(const std::string& function, const pickle::Object& arguments,
                std::optional<Role> role, int depth);
  [[nodiscard]] Blob data_of(const StorageId& storage) const;
  Value part(const pickle::Object& call, int depth, std::optional<Role> role = std::nullopt);
  Value from_device(const pickle::Object& arguments, Role role, int depth);
  Value dense(const pickle::Object& arguments, std::optional<DType> dtype, Role role);
  Value sparse(const pickle::Object& arguments, Role role, int depth);
  Value quantized(const pickle::Object& arguments, int depth);

  const pickle::Pickle& pickle_;
  const std::map<std::string, Blob>& storages_;
  std::map<View, Value> views_;  ///< One node for each, which makes them ties.
  std::map<const Tensor*, std::pair<Value, Value>> detached_;  ///< Each original, and its copy.
  std::deque<pickle::Object> bases_;
};

}  // namespace ckptdb::formats::torch
