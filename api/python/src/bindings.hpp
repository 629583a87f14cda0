#pragma once

#include "records.hpp"

// The extension is private: it takes arguments that the Python package has already normalised.
// _core.pyi gives the signatures.
namespace ckptdb::python {

void bind_tensors(nb::module_& module);
void bind_snapshot(nb::module_& module);
void bind_transaction(nb::module_& module);
void bind_store(nb::module_& module);
void bind_joint(nb::module_& module);
void bind_remote(nb::module_& module);
void bind_formats(nb::module_& module);

/// Raises KeyboardInterrupt, or whatever a signal's handler does. Call it without the GIL.
void check_signals();

/// A progress callback that only answers Ctrl-C.
[[nodiscard]] Progress interruptible();

template <typename Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

}  // namespace ckptdb::python
