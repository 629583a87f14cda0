#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "to_value.hpp"

// Every call gives up the GIL before it takes the transaction's lock, which a commit on another
// thread may hold for long.
namespace ckptdb::python {
namespace {

using namespace nb::literals;

nb::list tensor_names(const Transaction& self) {
  return from_texts(without_gil([&] { return self.names(); }));
}

bool contains(const Transaction& self, nb::handle name) {
  return without_gil([&, text = to_text(name)] { return self.contains(text); });
}

nb::tuple open_tensor(const Transaction& self, nb::handle name) {
  const Mapping mapping = without_gil([&, text = to_text(name)] { return self.tensor(text); });
  return nb::make_tuple(mapping, from_info(mapping.info()));
}

void create(const Transaction& self, nb::handle name, const std::string& dtype, const Shape& shape,
            const std::string& kind) {
  without_gil([&, text = to_text(name)] { self.create(text, to_dtype(dtype), shape, kind); });
}

void set(const Transaction& self, nb::handle name, nb::handle value, nb::handle adapt) {
  without_gil([&, text = to_text(name), tree = to_value(value, adapt)] { self.set(text, tree); });
}

void erase(const Transaction& self, nb::handle name) {
  without_gil([&, text = to_text(name)] { self.erase(text); });
}

void set_attributes(const Transaction& self, nb::handle name, const nb::dict& attributes) {
  without_gil([&, text = to_text(name), added = to_properties(attributes)] {
    self.set_attributes(text, added);
  });
}

nb::dict properties(const Transaction& self) {
  return from_properties(without_gil([&] { return self.properties(); }));
}

nb::object commit(const Transaction& self, const nb::dict& all_properties,
                  std::optional<std::int64_t> step, nb::handle tag, nb::handle encoding,
                  bool always) {
  const CommitOptions options{step, to_optional_text(tag), to_encoding(encoding), interruptible()};
  const auto info = beside_handlers([&, converted = to_properties(all_properties)] {
    self.set_properties(converted);
    return always ? self.commit(options) : self.commit_if_changed(options);
  });
  return info ? nb::object(from_info(*info)) : nb::none();
}

}  // namespace

void bind_transaction(nb::module_& module) {
  nb::class_<Transaction>(module, "Transaction")
      .def("names", tensor_names)
      .def("contains", contains, "name"_a.none())
      .def("tensor", open_tensor, "name"_a.none())
      .def("create", create, "name"_a.none(), "dtype"_a, "shape"_a, "kind"_a)
      .def("set", set, "name"_a.none(), "value"_a.none(), "adapt"_a)
      .def("erase", erase, "name"_a.none())
      .def("set_attributes", set_attributes, "name"_a.none(), "attributes"_a)
      .def("properties", properties)
      .def("commit", commit, "properties"_a, "step"_a.none(), "tag"_a.none(), "encoding"_a.none(),
           "always"_a)
      .def("close", &Transaction::close, nb::call_guard<GilReleased>());
}

}  // namespace ckptdb::python
