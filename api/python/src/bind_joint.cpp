#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "ckptdb/internal/binding.hpp"
#include "to_value.hpp"

namespace ckptdb::python {
namespace {

using namespace nb::literals;

void make_parts_of(TensorInfo* self, nb::handle name, nb::handle tied_to, std::string_view dtype,
                   Shape shape, std::string_view kind, const nb::dict& attributes) {
  new (self) TensorInfo{to_text(name),    to_text(tied_to),  to_dtype(dtype),
                        std::move(shape), std::string(kind), to_properties(attributes)};
}

JointCommit begin_commit(const Store& store, const SaveOptions& options) {
  return without_gil([&] { return store.begin_commit(options); });
}

std::vector<TensorPart> to_parts(const nb::list& parts) {
  std::vector<TensorPart> converted;
  for (const nb::handle part : parts) {
    converted.push_back(
        {to_text(part[0]), nb::cast<Shape>(part[1]), nb::cast<const Tensor&>(part[2])});
  }
  return converted;
}

PartNames to_names(const nb::list& names) {
  PartNames converted;
  for (const nb::handle name : names) {
    converted.push_back(to_optional_text(name));
  }
  return converted;
}

nb::bytes write_part(const Store& store, const nb::bytes& ticket, const nb::list& parts) {
  return from_bytes(without_gil([&, bytes = to_bytes(ticket), converted = to_parts(parts)] {
    return store.write_part(bytes, converted, interruptible());
  }));
}

std::unique_ptr<StagedParts> stage_parts(const Store& store, const nb::list& parts,
                                         const SaveOptions& options) {
  auto converted = to_parts(parts);
  return without_gil(
      [&] { return BindingAccess::stage_parts(store, std::move(converted), options); });
}

nb::list digests_of_parts(StagedParts& self, const std::vector<std::size_t>& positions) {
  nb::list digests;
  for (const Bytes& digest : without_gil([&] { return self.digests(positions); })) {
    digests.append(from_bytes(digest));
  }
  return digests;
}

void capture_parts(StagedParts& self, const nb::list& names, nb::handle capture) {
  without_gil([&, converted = to_names(names), async = callbacks_of(capture)] {
    self.capture(converted, async);
  });
}

nb::bytes write_staged(StagedParts& self, const nb::bytes& ticket, const nb::list& names) {
  return from_bytes(without_gil([&, bytes = to_bytes(ticket), converted = to_names(names)] {
    return self.write(bytes, converted);
  }));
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
  nb::class_<StagedParts>(module, "StagedParts")
      .def("digests", digests_of_parts)
      .def("capture", capture_parts)
      .def("wait_to_start", [](StagedParts& self) { without_gil([&] { self.wait_to_start(); }); })
      .def("write", write_staged)
      .def("finish", [](StagedParts& self) { without_gil([&] { self.finish(); }); });
  module.def("stage_parts", stage_parts);
  module.def("write_part", write_part);
}

}  // namespace ckptdb::python
