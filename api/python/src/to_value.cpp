#include "to_value.hpp"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <utility>

#include "ckptdb/internal/quote.hpp"
#include "gaps.hpp"
#include "threads.hpp"

namespace ckptdb::python {
namespace {

using namespace nb::literals;

Value to_integer(nb::handle number) {
  if (std::int64_t small = 0; nb::try_cast(number, small)) {
    return small;
  }
  const auto size = nb::cast<std::size_t>(number.attr("bit_length")()) / 8 + 1;
  return BigInt{to_bytes(number.attr("to_bytes")(size, "little", "signed"_a = true))};
}

bool is_scalar(nb::handle object) {
  const PyTypeObject* type = Py_TYPE(object.ptr());
  return object.is_none() || type == &PyBool_Type || type == &PyLong_Type ||
         type == &PyFloat_Type || type == &PyUnicode_Type || type == &PyBytes_Type;
}

/// Python shares constants at will, so it means nothing that a tuple of scalars is seen twice.
bool holds_objects(nb::handle tuple) { return !std::all_of(tuple.begin(), tuple.end(), is_scalar); }

Value to_scalar(nb::handle object) {
  if (nb::isinstance<nb::bool_>(object)) {
    return nb::cast<bool>(object);
  }
  if (nb::isinstance<nb::int_>(object)) {
    return to_integer(object);
  }
  if (nb::isinstance<nb::float_>(object)) {
    return nb::cast<double>(object);
  }
  if (object.is_none()) {
    return {};
  }
  return nb::isinstance<nb::str>(object) ? Value(to_text(object)) : Value(to_bytes(object));
}

/// Adds up the least that a state will take as a record. The engine also refuses a state that is
/// past the limit, but only after the state has been copied, for which there may be no memory.
class SizeCheck {
 public:
  /// Counts built-in values at any depth. What an adapter makes of other objects is added later.
  void add(nb::handle object, std::uint64_t depth = 0) {
    PyObject* const self = object.ptr();
    if (PyByteArray_CheckExact(self) == 0 || seen_.try_emplace(self, nb::borrow(object)).second) {
      count(1 + payload_of(object));
    }
    const bool is_tuple = PyTuple_CheckExact(self) != 0;
    const bool is_container =
        is_tuple || PyList_CheckExact(self) != 0 || PyDict_CheckExact(self) != 0;
    // A container that is seen again becomes a link, unless it is a tuple of scalars.
    if (!is_container || depth > limits::kTreeDepth ||
        ((!is_tuple || holds_objects(object)) &&
         !seen_.try_emplace(self, nb::borrow(object)).second)) {
      return;
    }
    if (PyDict_CheckExact(self) != 0) {
      for (const auto [key, value] : nb::borrow<nb::dict>(object)) {
        add(key, depth + 1);
        add(value, depth + 1);
      }
    } else {
      for (const nb::handle item : object) {
        add(item, depth + 1);
      }
    }
  }

  /// Counts the `content` that an adapter has made of `original`.
  void add_content(nb::handle original, nb::handle content) {
    if (PyByteArray_CheckExact(original.ptr()) == 0) {
      add(content);
    }
  }

 private:
  static bool is_ascii(nb::handle text) {
#ifdef Py_LIMITED_API
    return text.attr("isascii")().is(Py_True);
#else
    return PyUnicode_IS_ASCII(text.ptr()) != 0;
#endif
  }

  static std::uint64_t payload_of(nb::handle object) {
    PyObject* const self = object.ptr();
    if (PyUnicode_CheckExact(self) != 0 && !is_ascii(object)) {
      return to_text(object).size();
    }
    if (PyUnicode_CheckExact(self) != 0 || PyBytes_CheckExact(self) != 0 ||
        PyByteArray_CheckExact(self) != 0) {
      return nb::len(object);
    }
    if (std::int64_t small = 0; PyLong_CheckExact(self) != 0) {
      // A varint has seven bits in each byte.
      return nb::try_cast(object, small)
                 ? 1 + std::bit_width(static_cast<std::uint64_t>(small < 0 ? ~small : small)) / 7
                 : nb::cast<std::uint64_t>(object.attr("bit_length")()) / 8;
    }
    return PyFloat_CheckExact(self) != 0 ? sizeof(double) : 0;
  }

  void count(std::uint64_t bytes) {
    if ((total_ += bytes) > limits::kRecordBytes) {
      throw Error(ErrorCode::InvalidArgument,
                  "besides its tensors, the state passes the limit of " +
                      std::to_string(limits::kRecordBytes) + " bytes; keep bulk data in tensors");
    }
  }

  std::uint64_t total_ = 0;
  std::unordered_map<PyObject*, nb::object> seen_;  ///< Held, so that no address is reused.
};

struct Place {
  std::string name;
  std::uint64_t depth = 0;
  bool can_link = true;  ///< False in a key or a tag's detail, which have no names.

  [[nodiscard]] Place child(std::string_view part) const {
    return {can_link ? child_name(name, part) : name, depth + 1, can_link};
  }
  [[nodiscard]] Place nameless() const { return {name, depth + 1, false}; }
  [[nodiscard]] std::string describe() const { return name.empty() ? "the state" : quote(name); }
};

class Converter {
 public:
  Converter(nb::handle adapt, Purpose purpose, SizeCheck& size)
      : adapt_(adapt), purpose_(purpose), size_(size) {}

  Value convert(nb::handle object, const Place& place) {
    if (is_scalar(object)) {
      return to_scalar(object);
    }
    const auto seen = place.can_link ? seen_.find(object.ptr()) : seen_.end();
    if (seen == seen_.end()) {
      return convert_new(object, place, place.can_link);
    }
    if (seen->second.is_incomplete) {
      throw Error(ErrorCode::Unsupported, place.describe() + " closes a cycle on a " +
                                              nb::inst_name(object).c_str() +
                                              ", and only a dict or a list can contain itself");
    }
    return Link{seen->second.name};
  }

 private:
  struct Seen {
    nb::object object;  ///< Held, so that no other object gets its address.
    std::string name;
    bool is_incomplete = false;
  };

  Value convert_new(nb::handle object, const Place& place, bool is_link_target) {
    if (place.depth > limits::kTreeDepth) {
      throw Error(ErrorCode::InvalidArgument, "the state is nested past the limit of " +
                                                  std::to_string(limits::kTreeDepth) + " levels");
    }
    const auto remember = [&](bool is_incomplete) {
      if (is_link_target) {
        seen_.insert_or_assign(object.ptr(), Seen{nb::borrow(object), place.name, is_incomplete});
      }
    };
    // Anything but a dict or list is built after its parts, so no part can link back to it.
    const auto complete = [&](bool is_worth_linking) {
      remember(false);
      if (is_link_target && !is_worth_linking) {
        seen_.erase(object.ptr());
      }
    };
    if (PyDict_CheckExact(object.ptr())) {
      remember(false);
      return convert_dict(object, place);
    }
    if (PyList_CheckExact(object.ptr())) {
      remember(false);
      return convert_items(object, place);
    }
    if (PyTuple_CheckExact(object.ptr())) {
      remember(true);
      Tuple tuple{convert_items(object, place)};
      complete(holds_objects(object));
      return tuple;
    }
    const nb::object adapted = call(adapt_, object, from_text(place.name));
    if (nb::isinstance<Tensor>(adapted)) {
      return nb::cast<const Tensor&>(adapted);
    }
    if (nb::isinstance<TensorInfo>(adapted)) {
      return nb::cast<const TensorInfo&>(adapted);
    }
    remember(true);
    size_.add_content(object, adapted[1]);
    Tagged tagged{to_text(adapted[0]), convert_content(adapted[1], place),
                  convert(adapted[2], place.nameless())};
    complete(!is_scalar(adapted[1]));
    return tagged;
  }

  /// Content shares its tag's name, so a link could not tell the two apart.
  Value convert_content(nb::handle content, const Place& place) {
    return is_scalar(content) ? to_scalar(content) : convert_new(content, place.child(""), false);
  }

  // convert_items() and convert_dict() work on a copy, since adapt() could change the container.
  List convert_items(nb::handle sequence, const Place& place) {
    if (purpose_ == Purpose::Save) {
      refuse_unfilled_gaps(sequence, place.name);
    }
    List items;
    for (const nb::handle item : nb::tuple(sequence)) {
      items.push_back(is_scalar(item) ? to_scalar(item)
                                      : convert(item, place.child(std::to_string(items.size()))));
    }
    return items;
  }

  Dict convert_dict(nb::handle dict, const Place& place) {
    // Not as pairs, of which a large dict has enough to start the garbage collector.
    const nb::list keys = nb::borrow<nb::dict>(dict).keys();
    const nb::list values = nb::borrow<nb::dict>(dict).values();
    const Place for_keys = place.nameless();
    Dict entries;
    entries.reserve(keys.size());
    for (const nb::handle key : keys) {
      entries.emplace_back(convert_key(key, for_keys), None());
    }
    const std::vector<std::string> parts = names_of_keys(entries, place);
    for (std::size_t at = 0; at < entries.size(); ++at) {
      entries[at].second = convert(values[at], place.child(parts[at]));
    }
    return entries;
  }

  /// A key in a tree is a scalar, tagged or not. Any other key becomes its repr, with a detail.
  Value convert_key(nb::handle key, const Place& place) {
    Value converted = convert(key, place);
    const auto* tagged = converted.get_if<Tagged>();
    const Value& content = tagged != nullptr ? tagged->content : converted;
    if (content.is<Tuple>() || content.is<List>() || content.is<Dict>() || content.is<Tagged>()) {
      nb::object text;
      in_python([&] { text = nb::repr(key); });
      return Tagged{"python.key", to_text(text), std::move(converted)};
    }
    return converted;
  }

  static std::vector<std::string> names_of_keys(const Dict& entries, const Place& place) {
    try {
      return key_names(entries);
    } catch (const Error& error) {
      throw Error(error.code(), place.describe() + ": " + error.what());
    }
  }

  nb::handle adapt_;
  Purpose purpose_;
  SizeCheck& size_;
  std::unordered_map<PyObject*, Seen> seen_;
};

}  // namespace

Value to_value(nb::handle state, nb::handle adapt, Purpose purpose) {
  SizeCheck size;
  size.add(state);
  return Converter(adapt, purpose, size).convert(state, {});
}

}  // namespace ckptdb::python
