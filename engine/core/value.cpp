#include "ckptdb/value.hpp"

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
Value::Value(BigInt number) : node_(share(std::move(number))) {}
Value::Value(List items) : node_(share(std::move(items))) {}
Value::Value(Tuple tuple) : node_(share(std::move(tuple))) {}
Value::Value(Dict entries) : node_(share(std::move(entries))) {}
Value::Value(Tensor tensor) : node_(share(std::move(tensor))) {}
Value::Value(TensorInfo tensor) : node_(share(std::move(tensor))) {}
Value::Value(Tagged tagged) : node_(share(std::move(tagged))) {}
Value::Value(Link link) : node_(share(std::move(link))) {}

const Value& Value::at(std::string_view part) const {
  const Value* child = engine::find_child(*this, part);
  if (child == nullptr) {
    engine::fail(ErrorCode::NotFound, "nothing here is named {}", cite(part));
  }
  return *child;
}

}  // namespace ckptdb
