#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <bit>
#include <memory>
#include <string>
#include <utility>

#include "bindings.hpp"
#include "ckptdb/internal/device.hpp"

namespace ckptdb::python {
namespace {

void make_devices(Devices* self, std::string driver, std::string compiler,
                  std::uint64_t pinned_budget) {
  new (self) Devices({std::move(driver), std::move(compiler), pinned_budget});
}

/// Not an instance that Python owns, since the engine may drop it on any thread.
std::shared_ptr<DeviceAccess> access_to(Devices& self, int ordinal, nb::handle try_retain) {
  const auto ask = [function = share_with_engine(try_retain)](const std::byte* address) {
    const GilHeld held;
    return call(function.get(), nb::int_(std::bit_cast<std::uintptr_t>(address))).is(Py_True);
  };
  return without_gil([&] { return std::make_shared<DeviceAccess>(self.open(ordinal), ask); });
}

}  // namespace

void bind_devices(nb::module_& module) {
  nb::class_<DeviceAccess>(module, "DeviceAccess")
      .def("order_after", &DeviceAccess::order_after)
      .def("bytes_from_device", &DeviceAccess::bytes_from_device);
  nb::class_<Devices>(module, "Devices").def("__init__", make_devices).def("access_to", access_to);
}

}  // namespace ckptdb::python
