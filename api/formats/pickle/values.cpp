#include "pickle/values.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "pickle/numpy.hpp"

namespace ckptdb::formats::pickle {
namespace {

constexpr auto kPlainData = std::to_array<std::string_view>(
    {"collections.OrderedDict", "collections.Counter", "builtins.set", "builtins.frozenset",
     "builtins.bytes", "builtins.bytearray", "builtins.complex", "_codecs.encode"});

/// Python shares constants at will, so it means nothing that one of these is seen twice.
bool is_constant(const Object& object) {
  const auto is_simple = [](const Object* each) {
    return each->kind == Kind::Scalar || each->is_text() || each->kind == Kind::Bytes;
  };
  return is_simple(&object) ||
         (object.kind == Kind::Tuple && std::ranges::all_of(object.items, is_simple));
}

bool can_be_linked(const Value& value) {
  return value.is<Dict>() || value.is<List>() || value.is<Tuple>() ||
         (value.is<Tagged>() && can_be_linked(value.get_if<Tagged>()->content));
}

Bytes complex_bytes(const Object& call) {
  std::string bytes;
  for (const Object* part : {&call.argument(0), &call.argument(1)}) {
    append_fixed(bytes, part->value.is<double>() ? *part->value.get_if<double>()
                                                 : static_cast<double>(part->integer()));
  }
  return copy_of(bytes);
}

}  // namespace

bool is_plain_data(std::string_view name) {
  return std::ranges::find(kPlainData, name) != kPlainData.end() || is_numpy_name(name);
}

Value ValueMaker::make_at(const Object& object, const Place& place) {
  constexpr std::uint64_t kBytesForNode = 32;
  charge_bytes(kBytesForNode);
  if (place.depth > limits::kTreeDepth || place.name.size() > limits::kNameBytes) {
    unsupported("it is nested too deeply, or has too long a name, at {}", quote(place.name));
  }
  if (!place.can_link || is_constant(object)) {
    return make_new(object, place);
  }
  if (const auto [seen, is_new] = seen_.try_emplace(&object, Link{place.name}); !is_new) {
    return seen->second;
  }
  Value value = make_new(object, place);
  if (!can_be_linked(value)) {
    seen_[&object] = value;
  }
  if (const auto* tensor = value.get_if<Tensor>();
      tensor != nullptr && tensors_.emplace(tensor, value).second) {
    check_expansion(tensor_bytes_ += byte_size(tensor->dtype, tensor->shape), file_bytes_);
  }
  return value;
}

Value ValueMaker::make_new(const Object& object, const Place& place) {
  switch (object.kind) {
    case Kind::Scalar:
      charge_bytes(object.value.is<BigInt>() ? object.value.get_if<BigInt>()->bytes.size() : 0);
      return object.value;
    case Kind::Text:
    case Kind::OldText:
      return text_of(pickle_.bytes_of(object));
    case Kind::Bytes:
      return copy_of(text_of(pickle_.bytes_of(object)));
    case Kind::ByteArray:
      return Tagged{"python.bytearray", copy_of(text_of(pickle_.bytes_of(object)))};
    case Kind::List:
      return make_items(object, place);
    case Kind::Tuple:
      return Tuple{make_items(object, place)};
    case Kind::Dict:
      return make_entries(object.items, place);
    case Kind::Set:
      return Tagged{"python.set", make_items(object, place)};
    case Kind::FrozenSet:
      return Tagged{"python.frozenset", make_items(object, place)};
    default:
      if (auto value = special_(object)) {
        return std::move(*value);
      }
      return make_call(object, place);
  }
}

Value ValueMaker::make_call(const Object& call, const Place& place) {
  if (auto array = numpy_array(pickle_, call)) {
    return std::move(*array);
  }
  if (auto scalar = numpy_scalar(pickle_, call)) {
    return std::move(*scalar);
  }
  if (call.is_call_of("collections.OrderedDict")) {
    return make_ordered_dict(call, place);
  }
  if (call.is_call_of("collections.Counter") && call.argument(0).kind == Kind::Dict) {
    return Tagged{"python.Counter", make_entries(call.argument(0).items, place)};
  }
  if (call.is_call_of("builtins.set") || call.is_call_of("builtins.frozenset")) {
    return Tagged{"python" + call.name().substr(call.name().find('.')),
                  make_items(call.argument(0), place)};
  }
  if (call.is_call_of("_codecs.encode") || call.is_call_of("builtins.bytes")) {
    return copy_of(text_of(pickle_.bytes_of(call)));
  }
  if (call.is_call_of("builtins.bytearray")) {
    const bool is_empty = call.arguments->items.empty();
    return Tagged{"python.bytearray",
                  is_empty ? Bytes() : copy_of(text_of(pickle_.bytes_of(call.argument(0))))};
  }
  if (call.is_call_of("builtins.complex")) {
    return Tagged{"python.complex", complex_bytes(call)};
  }
  unsupported("{} is {}, which a snapshot cannot hold",
              place.name.empty() ? "its content" : quote(place.name),
              call.kind == Kind::Persistent ? "a bare storage" : quote(call.name()));
}

List ValueMaker::make_items(const Object& sequence, const Place& place) {
  List items;
  for (const Object* item : sequence.items) {
    items.push_back(make_at(*item, {child_name(place.name, std::to_string(items.size())),
                                    place.depth + 1, place.can_link}));
  }
  return items;
}

Dict ValueMaker::make_entries(const std::vector<Object*>& items, const Place& place) {
  Dict entries;
  for (std::size_t at = 0; at < items.size(); at += 2) {
    entries.emplace_back(make_at(*items[at], {place.name, place.depth + 1, false}), None());
  }
  const std::vector<std::string> parts = key_names(entries);
  std::unordered_set<std::string_view> distinct;
  for (std::size_t at = 0; at < entries.size(); ++at) {
    if (!distinct.insert(parts[at]).second) {
      malformed("{} has the key {} twice", quote(place.name), quote(parts[at]));
    }
    entries[at].second = make_at(
        *items[2 * at + 1], {child_name(place.name, parts[at]), place.depth + 1, place.can_link});
  }
  return entries;
}

Value ValueMaker::make_ordered_dict(const Object& call, const Place& place) {
  // Python 2 passes the pairs as an argument.
  std::vector<Object*> items;
  if (!call.arguments->items.empty()) {
    for (const Object* pair : call.argument(0).items) {
      (void)pair->at(1);
      items.insert(items.end(), pair->items.begin(), pair->items.begin() + 2);
    }
  }
  items.insert(items.end(), call.items.begin(), call.items.end());
  const Object* metadata = call.state != nullptr ? pickle_.find(*call.state, "_metadata") : nullptr;
  return Tagged{
      std::string(kOrderedDictTag),
      make_entries(items, {place.name, place.depth + 1, place.can_link}),
      metadata != nullptr ? make_at(*metadata, {place.name, place.depth + 1, false}) : Value()};
}

std::string ValueMaker::text_of(const Blob& blob) {
  charge_bytes(blob.size);
  return blob.text(blob.size);
}

void ValueMaker::charge_bytes(std::uint64_t bytes) {
  // In proportion to the file, so that one which repeats itself is refused at once.
  const std::uint64_t most = std::min(limits::kRecordBytes, (16U << 20U) + 64 * file_bytes_);
  if ((other_bytes_ += bytes) > most) {
    unsupported("what it holds outside tensors takes over {} bytes", most);
  }
}

}  // namespace ckptdb::formats::pickle
