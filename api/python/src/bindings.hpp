#pragma once

#include "records.hpp"
#include "threads.hpp"

// The extension is private: it takes arguments that the Python package has already normalised.
// _core.pyi gives the signatures.
namespace ckptdb::python {

void bind_tensors(nb::module_& module);
void bind_snapshot(nb::module_& module);
void bind_transaction(nb::module_& module);
void bind_store(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_joint(nb::module_& module);
void bind_remote(nb::module_& module);
void bind_formats(nb::module_& module);

}  // namespace ckptdb::python
