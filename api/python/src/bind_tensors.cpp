#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <bit>
#include <utility>

#include "bindings.hpp"
#include "ckptdb/internal/binding.hpp"
#include "ckptdb/internal/device.hpp"
#include "from_value.hpp"
#include "gaps.hpp"
#include "to_value.hpp"

namespace ckptdb::python {
namespace {

using namespace nb::literals;

void make_tensor(Tensor* self, std::string_view dtype, Shape shape, std::uintptr_t address,
                 Strides strides, bool writable, bool big_endian, bool untouched, bool stable,
                 bool late, DeviceAccess* device, std::string_view kind,
                 const nb::dict& attributes) {
  const Memory memory{std::bit_cast<const std::byte*>(address),
                      std::move(strides),
                      writable,
                      big_endian,
                      untouched,
                      stable,
                      late,
                      device != nullptr ? device->shared_from_this() : nullptr};
  new (self) Tensor{to_dtype(dtype), std::move(shape), memory, std::string(kind),
                    to_properties(attributes)};
}

Tensor moved_to(Tensor like, std::uintptr_t address) {
  std::get<Memory>(like.data).data = std::bit_cast<const std::byte*>(address);
  return like;
}

nb::object peek(std::uintptr_t address, std::size_t size) {
  Bytes bytes(size);
  return BindingAccess::try_read(std::bit_cast<const std::byte*>(address), bytes)
             ? nb::object(from_bytes(bytes))
             : nb::none();
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  const auto bytes = nb::inst_ptr<Mapping>(self)->bytes();
  return PyBuffer_FillInfo(view, self, bytes.data(), static_cast<Py_ssize_t>(bytes.size()),
                           /*readonly=*/0, flags);
}

}  // namespace

void bind_tensors(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def("__init__", make_tensor, "dtype"_a, "shape"_a, "address"_a, "strides"_a,
           "writable"_a = false, "big_endian"_a = false, "untouched"_a = false, "stable"_a = false,
           "late"_a = false, "device"_a = nb::none(), "kind"_a = "", "attributes"_a = nb::dict())
      .def("at", moved_to)
      .def("info", [](const Tensor& self, nb::handle name) {
        return from_info(TensorInfo{to_text(name), to_text(name), self.dtype, self.shape, self.kind,
                                    self.attributes});
      });

  static const std::array<PyType_Slot, 2> kBufferSlots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}}};
  const nb::class_<Mapping> mapping(module, "Mapping", nb::type_slots(kBufferSlots.data()));

  nb::class_<Value>(module, "Tree")
      .def_static(
          "of", [](nb::handle state, nb::handle adapt) { return to_value(state, adapt); },
          "state"_a.none(), "adapt"_a)
      .def("tensors", tensors_in)
      .def("forms", forms_in)
      .def("keys", keys_in)
      .def("children", children_in)
      .def("build", from_value);

  module.def("peek", peek);
  module.def("refuse_unfilled_gaps", [](nb::handle container, nb::handle name) {
    refuse_unfilled_gaps(container, to_text(name));
  });
  module.def("child_name", [](nb::handle parent, nb::handle key) {
    return from_text(child_name(to_text(parent), key_names({{to_text(key), None()}})[0]));
  });
}

}  // namespace ckptdb::python
