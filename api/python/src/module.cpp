#include <unistd.h>

#include "bindings.hpp"

namespace ckptdb::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object message = from_message(error.what());
    const nb::bytes path(error.path().c_str());
    const nb::object raised = nb::module_::import_("ckptdb._errors")
                                  .attr("from_native")(static_cast<int>(error.code()), message,
                                                       error.system_error(), path);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

void check_signals() {
  // Handlers run on the main thread only. Any other would just contend for the GIL, or be killed
  // for taking it while the interpreter exits.
  if (::gettid() == ::getpid()) {
    const nb::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) {
      throw nb::python_error();
    }
  }
}

Progress interruptible() {
  return [](std::uint64_t /*done*/, std::uint64_t /*total*/) { check_signals(); };
}

}  // namespace ckptdb::python

NB_MODULE(_core, module) {
  using namespace ckptdb::python;
  // Tensors that live until exit keep their mappings, which is no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("__version__") = CKPTDB_VERSION;
  bind_tensors(module);
  bind_snapshot(module);
  bind_transaction(module);
  bind_store(module);
  bind_joint(module);
  bind_remote(module);
  bind_formats(module);
}
