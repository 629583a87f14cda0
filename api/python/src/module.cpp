#include "bindings.hpp"

namespace ckptdb::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object message = from_message(error.what());
    const nb::bytes path(error.path().c_str());
    const nb::object raised = call(nb::module_::import_("ckptdb._errors").attr("from_native"),
                                   nb::int_(static_cast<int>(error.code())), message,
                                   nb::int_(error.system_error()), path);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

}  // namespace ckptdb::python

NB_MODULE(_core, module) {
  using namespace ckptdb::python;
  // Tensors that live until exit keep their mappings, which is no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("__version__") = CKPTDB_VERSION;
  bind_devices(module);
  bind_tensors(module);
  bind_snapshot(module);
  bind_transaction(module);
  bind_store(module);
  bind_jobs(module);
  bind_signals(module);
  bind_joint(module);
  bind_remote(module);
  bind_formats(module);
  bind_command(module);
}
