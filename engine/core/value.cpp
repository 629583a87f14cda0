#include "ckptdb/value.hpp"

#include <cstring>

#include "core/fail.hpp"
#include "core/tree.hpp"

namespace ckptdb {
namespace {

template <typename T>
std::shared_ptr<const T> share(T node) {
  return std::make_shared<const T>(std::move(node));
}

}  // namespace

Value::Value(std::string text) : node_(share(std::move(text))) {}
Value::Value(Bytes bytes) : node_(share(std::move(bytes))) {}
Value::Value(List items) : node_(share(std::move(items))) {}
Value::Value(Tuple tuple) : node_(share(std::move(tuple))) {}
Value::Value(Dict entries) : node_(share(std::move(entries))) {}
Value::Value(Tensor tensor) : node_(share(std::move(tensor))) {}
Value::Value(TensorInfo tensor) : node_(share(std::move(tensor))) {}
Value::Value(Tagged tagged) : node_(share(std::move(tagged))) {}
Value::Value(Link link) : node_(share(std::move(link))) {}

// Each number gets a single form, since a key's bytes make its name.
Value::Value(BigInt number) {
  Bytes& bytes = number.bytes;
  const auto sign_of = [](std::byte byte) {
    return byte >= std::byte{0x80} ? std::byte{0xff} : std::byte{0};
  };
  std::int64_t small = 0;
  while (bytes.size() > sizeof small && bytes.back() == sign_of(bytes[bytes.size() - 2])) {
    bytes.pop_back();
  }
  if (bytes.size() > sizeof small) {
    node_ = share(std::move(number));
    return;
  }
  bytes.resize(sizeof small, bytes.empty() ? std::byte{0} : sign_of(bytes.back()));
  std::memcpy(&small, bytes.data(), sizeof small);
  node_ = small;
}

const Value& Value::at(std::string_view part) const {
  const Value* child = engine::find_child(*this, part);
  if (child == nullptr) {
    engine::fail(ErrorCode::NotFound, "nothing here is named {}", quote(part));
  }
  return *child;
}

}  // namespace ckptdb
