#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "to_value.hpp"

namespace ckptdb::python {
namespace {

using namespace nb::literals;

void make_parts_of(TensorInfo* self, nb::handle name, std::string_view dtype, Shape shape,
                   std::string_view kind, const nb::dict& attributes) {
  new (self) TensorInfo{to_text(name),    to_text(name),     to_dtype(dtype),
                        std::move(shape), std::string(kind), to_properties(attributes)};
}

JointCommit begin_commit(const Store& store, const SaveOptions& options) {
  return without_gil([&] { return store.begin_commit(options); });
}

nb::bytes write_part(const Store& store, const nb::bytes& ticket, const nb::list& parts) {
  std::vector<TensorPart> converted;
  for (const nb::handle part : parts) {
    converted.push_back(
        {to_text(part[0]), nb::cast<Shape>(part[1]), nb::cast<const Tensor&>(part[2])});
  }
  const Bytes bytes = to_bytes(ticket);
  return from_bytes(
      without_gil([&] { return store.write_part(bytes, converted, interruptible()); }));
}

nb::tuple publish(JointCommit& self, const Value& tree, const nb::list& receipts) {
  std::vector<Bytes> converted;
  for (const nb::handle receipt : receipts) {
    converted.push_back(to_bytes(receipt));
  }
  return from_info(without_gil([&] { return self.publish(tree, converted); }));
}

}  // namespace

void bind_joint(nb::module_& module) {
  nb::class_<TensorInfo>(module, "PartsOf").def("__init__", make_parts_of);
  nb::class_<JointCommit>(module, "JointCommit")
      .def("ticket", [](const JointCommit& self) { return from_bytes(self.ticket()); })
      .def("publish", publish);
  module.def("begin_commit", begin_commit);
  module.def("digest_of", [](const Tensor& tensor) {
    return from_bytes(without_gil([&] { return digest_of(tensor); }));
  });
  module.def("write_part", write_part);
}

}  // namespace ckptdb::python
