#include "pickle/values.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "common/nodes.hpp"
#include "pickle/keys.hpp"
#include "pickle/numpy.hpp"

namespace ckptdb::formats::pickle {
namespace {

/// The class of a record that stands for a class or a function. Its argument is the name.
constexpr const char* kCodeType = "ckptdb.code";
/// The class of a record that stands for an object which encloses it. Its argument is that
/// object's name.
constexpr const char* kEnclosingType = "ckptdb.enclosing";

/// Python shares constants at will, so it means nothing that one of these is seen twice.
bool is_constant(const Object& object) {
  const auto is_simple = [](const Object* each) {
    return each->kind == Kind::Scalar || each->is_text() || each->kind == Kind::Bytes ||
           each->kind == Kind::Global;
  };
  return is_simple(&object) ||
         (object.kind == Kind::Tuple && std::ranges::all_of(object.items, is_simple));
}

bool can_be_linked(const Value& value) {
  return content_of(value).is<Dict>() || sequence_in(value) != nullptr;
}

Value record_of_name(const char* type_name, const std::string& name) {
  return Tagged{std::string(kRecordTag), Dict{{None(), Tuple{{name}}}}, type_name};
}

Bytes complex_bytes(const Object& call) {
  std::string bytes;
  for (const Object* part : {&call.argument(0), &call.argument(1)}) {
    append_fixed(bytes, part->value.is<double>() ? *part->value.get_if<double>()
                                                 : static_cast<double>(part->integer()));
  }
  return copy_of(bytes);
}

/// The name under which a snapshot keeps a defaultdict's factory: none, or a built-in type's.
std::optional<Value> factory_of(const Object& call) {
  constexpr auto kFactories = std::to_array<std::string_view>(
      {"builtins.bool", "builtins.int", "builtins.float", "builtins.str", "builtins.bytes",
       "builtins.list", "builtins.tuple", "builtins.dict", "builtins.set", "collections.Counter",
       "collections.OrderedDict", "collections.deque"});
  if (call.arguments->items.empty() || call.argument(0).is_none()) {
    return Value();
  }
  const Object& factory = call.argument(0);
  // Protocol 2 writes the names that Python 2 had.
  const std::string name = factory.kind != Kind::Global           ? ""
                           : factory.name() == "builtins.long"    ? "builtins.int"
                           : factory.name() == "builtins.unicode" ? "builtins.str"
                                                                  : factory.name();
  if (std::ranges::count(kFactories, name) == 0) {
    return std::nullopt;
  }
  return name.substr(name.find('.') + 1);
}

bool are_the_same(const Object& a, const Object& b) {
  return &a == &b || (a.kind == Kind::Scalar && b.kind == Kind::Scalar &&
                      key_names({{a.value, None()}}) == key_names({{b.value, None()}}));
}

/// Adds an instance's state to its fields, unless that would lose any of it. The state is a dict of
/// attributes, or a pair of such dicts if the class has slots.
bool add_state(const Pickle& pickle, const Object& state, NamedObjects& fields) {
  const bool is_pair = state.kind == Kind::Tuple && state.items.size() == 2;
  std::unordered_map<std::string, const Object*> known(fields.begin(), fields.end());
  NamedObjects added;
  for (const Object* part :
       is_pair ? std::vector{&state.at(0), &state.at(1)} : std::vector{&state}) {
    const auto named = part->kind == Kind::Dict ? named_in(pickle, *part) : std::nullopt;
    if (!named && !part->is_none()) {
      return false;
    }
    for (const auto& field : named.value_or(NamedObjects())) {
      if (const auto [other, is_new] = known.insert(field); is_new) {
        added.push_back(field);
      } else if (!are_the_same(*other->second, *field.second)) {
        return false;
      }
    }
  }
  fields.insert(fields.end(), added.begin(), added.end());
  return true;
}

}  // namespace

std::optional<NamedObjects> named_in(const Pickle& pickle, const Object& dict) {
  if (dict.kind != Kind::Dict && dict.kind != Kind::Call) {
    return std::nullopt;
  }
  NamedObjects named;
  std::uint64_t bytes = 0;
  for (std::size_t at = 0; at < dict.items.size(); at += 2) {
    const Object& key = *dict.items[at];
    if (!key.is_text() || key.size > limits::kNameBytes ||
        (bytes += key.size) > limits::kRecordBytes ||
        !is_utf8(named.emplace_back(pickle.text_of(key), dict.items[at + 1]).first)) {
      return std::nullopt;
    }
  }
  return named;
}

Value ValueMaker::make(const Object& object, const Place& place) {
  constexpr std::uint64_t kBytesForNode = 32;
  charge_bytes(kBytesForNode);
  if (place.depth > limits::kTreeDepth || place.name.size() > limits::kNameBytes) {
    unsupported("it is nested too deeply, or has too long a name, at {}", quote(place.name));
  }
  if (!place.can_link || is_constant(object)) {
    return make_new(object, place);
  }
  if (const auto seen = seen_.find(&object); seen != seen_.end()) {
    return seen->second;
  }
  // A binding builds anything but a dict or a list after its parts, so no part can link back to it.
  const bool can_hold_itself = object.kind == Kind::List || object.kind == Kind::Dict;
  seen_[&object] = can_hold_itself ? Link{place.name} : record_of_name(kEnclosingType, place.name);
  Value value = make_new(object, place);
  seen_[&object] = can_be_linked(value) ? Link{place.name} : value;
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
      return make_text(object);
    case Kind::Bytes:
      return bytes_of(object);
    case Kind::ByteArray:
      return Tagged{"python.bytearray", bytes_of(object)};
    case Kind::List:
      return make_items(object, place);
    case Kind::Tuple:
      return Tuple{make_items(object, place)};
    case Kind::Dict:
      return make_dict(object, place);
    case Kind::Set:
      return make_set("python.set", object, place);
    case Kind::FrozenSet:
      return make_set("python.frozenset", object, place);
    default:
      if (auto value = special_ ? special_(object, place) : std::nullopt) {
        return std::move(*value);
      }
      return make_call(object, place);
  }
}

Value ValueMaker::make_call(const Object& call, const Place& place) {
  if (call.kind == Kind::Persistent) {
    unsupported("{} refers to something that was kept outside the file", quote(place.name));
  }
  if (auto array = numpy_array(pickle_, call)) {
    return std::move(*array);
  }
  if (auto simple = make_simple(call)) {
    return std::move(*simple);
  }
  if (auto container = make_container(call, place)) {
    return std::move(*container);
  }
  if (instances_ == Instances::Refuse) {
    unsupported("it holds or calls {}, and only plain data is read", quote(call.name()));
  }
  charge_bytes(call.name().size());
  return call.kind == Kind::Global ? record_of_name(kCodeType, call.name())
                                   : make_instance(call, place);
}

std::optional<Value> ValueMaker::make_simple(const Object& call) {
  if (call.is_call_of("_codecs.encode") || call.is_call_of("builtins.bytes")) {
    return bytes_of(call);
  }
  if (call.is_call_of("builtins.bytearray")) {
    const bool is_empty = call.arguments->items.empty();
    const bool is_text = call.arguments->items.size() > 1;
    return Tagged{"python.bytearray",
                  is_empty ? Bytes() : bytes_of(is_text ? call : call.argument(0))};
  }
  if (call.is_call_of("_io.BytesIO") && call.state != nullptr) {
    return Tagged{"python.BytesIO", bytes_of(call.state->at(0))};
  }
  if (call.is_call_of("builtins.complex")) {
    return Tagged{"python.complex", complex_bytes(call)};
  }
  return numpy_scalar(pickle_, call);
}

std::optional<Value> ValueMaker::make_container(const Object& call, const Place& place) {
  if (call.is_call_of("collections.OrderedDict") && call.arguments->items.empty()) {
    const Object* metadata = pickle_.attribute(call, "_metadata");
    return make_dict(call, place, std::string(kOrderedDictTag),
                     metadata != nullptr ? make(*metadata, place.nameless()) : Value());
  }
  if (call.is_call_of("collections.Counter") && call.argument(0).kind == Kind::Dict) {
    return make_dict(call.argument(0), place, "python.Counter");
  }
  if (const auto factory =
          call.is_call_of("collections.defaultdict") ? factory_of(call) : std::nullopt) {
    return make_dict(call, place, "python.defaultdict", *factory);
  }
  if (call.is_call_of("builtins.set") || call.is_call_of("builtins.frozenset")) {
    return make_set("python" + call.name().substr(call.name().find('.')), call.argument(0), place);
  }
  return std::nullopt;
}

Value ValueMaker::make_instance(const Object& call, const Place& place) {
  std::vector<const Object*> arguments(call.arguments->items.begin(), call.arguments->items.end());
  if (call.appended != nullptr) {
    arguments.push_back(call.appended);
  }
  // The items of a kind of dict are its fields, if they have names.
  const auto fields = named_in(pickle_, call);
  if (!fields) {
    arguments.push_back(&made_.emplace_back(Object{.kind = Kind::Dict, .items = call.items}));
  }
  // Such a dict may be its own __dict__.
  const Object* state = call.state != &call ? call.state : nullptr;
  return make_record(call.name(), fields.value_or(NamedObjects()), state, std::move(arguments),
                     place);
}

Value ValueMaker::make_record(const std::string& type_name, NamedObjects fields,
                              const Object* state, std::vector<const Object*> arguments,
                              const Place& place) {
  if (state != nullptr && !add_state(pickle_, *state, fields)) {
    arguments.push_back(state);
  }
  const Place inside = place.child("");
  Dict content;
  for (const auto& [name, object] : fields) {
    charge_bytes(name.size());
    content.emplace_back(name, make(*object, inside.child(part_of_key(name))));
  }
  if (!arguments.empty()) {
    const Place among_arguments = inside.child(key_names({{None(), None()}})[0]);
    Tuple made;
    for (const Object* argument : arguments) {
      made.items.push_back(
          make(*argument, among_arguments.child(std::to_string(made.items.size()))));
    }
    content.emplace_back(None(), std::move(made));
  }
  constexpr std::string_view kBuiltIn = "builtins.";
  return Tagged{std::string(kRecordTag), std::move(content),
                type_name.substr(type_name.starts_with(kBuiltIn) ? kBuiltIn.size() : 0)};
}

List ValueMaker::make_items(const Object& sequence, const Place& place) {
  List items;
  for (const Object* item : sequence.items) {
    items.push_back(make(*item, place.child(std::to_string(items.size()))));
  }
  return items;
}

/// A set of things that might not be hashable once they are loaded becomes a list.
Value ValueMaker::make_set(const std::string& tag, const Object& members, const Place& place) {
  const auto is_hashable = [](const Object* member) { return can_be_key(*member); };
  if (!std::ranges::all_of(members.items, is_hashable)) {
    return make_items(members, place);
  }
  return Tagged{tag, make_items(members, place.child(""))};
}

/// Nothing if a key cannot be one in a tree, or two keys differ only by which object they are.
std::optional<Dict> ValueMaker::make_keys(const Object& dict, const Place& place) {
  Dict entries;
  for (std::size_t at = 0; at < dict.items.size(); at += 2) {
    if (!can_be_key(*dict.items[at])) {
      return std::nullopt;
    }
    entries.emplace_back(as_key(make(*dict.items[at], place.nameless())), None());
  }
  const std::vector<std::string> parts = key_names(entries);
  std::unordered_set<std::string_view> distinct;
  for (std::size_t at = 0; at < parts.size(); ++at) {
    if (distinct.insert(parts[at]).second) {
      continue;
    }
    if (dict.items[2 * at]->is_text()) {
      malformed("{} has the key {} twice", quote(place.name), quote(parts[at]));
    }
    return std::nullopt;
  }
  return entries;
}

/// A dict whose keys a tree cannot hold, such as an optimizer's parameters, becomes a list of
/// pairs.
Value ValueMaker::make_dict(const Object& dict, const Place& place, const std::string& tag,
                            const Value& detail) {
  auto entries = make_keys(dict, place);
  if (!entries) {
    List pairs;
    for (std::size_t at = 0; at < dict.items.size(); at += 2) {
      const Place pair = place.child(std::to_string(pairs.size()));
      pairs.emplace_back(Tuple{
          {make(*dict.items[at], pair.child("0")), make(*dict.items[at + 1], pair.child("1"))}});
    }
    return pairs;
  }
  const Place inside = tag.empty() ? place : place.child("");
  const std::vector<std::string> parts = key_names(*entries);
  for (std::size_t at = 0; at < parts.size(); ++at) {
    (*entries)[at].second = make(*dict.items[2 * at + 1], inside.child(parts[at]));
  }
  return tag.empty() ? Value(std::move(*entries)) : Tagged{tag, std::move(*entries), detail};
}

/// Python 2's str is text if it can be.
Value ValueMaker::make_text(const Object& text) {
  Bytes bytes = bytes_of(text);
  if (is_utf8(text_in(bytes))) {
    return std::string(text_in(bytes));
  }
  if (text.kind != Kind::OldText) {
    malformed("it has text that is not UTF-8");
  }
  return bytes;
}

Bytes ValueMaker::bytes_of(const Object& object) {
  const Blob blob = pickle_.bytes_of(object);
  charge_bytes(blob.size);
  return copy_of(blob.text(blob.size));
}

void ValueMaker::charge_bytes(std::uint64_t bytes) {
  // In proportion to the file, so that one which repeats itself is refused at once.
  const std::uint64_t most = std::min(limits::kRecordBytes, (16U << 20U) + 64 * file_bytes_);
  if ((other_bytes_ += bytes) > most) {
    unsupported("what it holds outside tensors takes over {} bytes", most);
  }
}

}  // namespace ckptdb::formats::pickle
