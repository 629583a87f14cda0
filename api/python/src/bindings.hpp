#pragma once

// The parts of the extension module. The extension is private: it takes arguments that the Python
// package has already normalised, and _core.pyi gives its signatures.

#include "records.hpp"
#include "threads.hpp"

namespace ckptdb::python {

/// The callbacks that go to a Python Capture, which must outlive the save.
[[nodiscard]] AsyncOptions callbacks_of(nb::handle capture);

void bind_devices(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_snapshot(nb::module_& module);
void bind_transaction(nb::module_& module);
void bind_store(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_signals(nb::module_& module);
void bind_joint(nb::module_& module);
void bind_remote(nb::module_& module);
void bind_formats(nb::module_& module);
void bind_command(nb::module_& module);

}  // namespace ckptdb::python
