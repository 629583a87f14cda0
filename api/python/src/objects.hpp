#pragma once

// The clients that are written in Python: the engine's ObjectStore, of which
// `ckptdb._buckets.Objects` says what it has, and the hub's.

#include "ckptdb/formats.hpp"
#include "threads.hpp"

namespace ckptdb::python {

/// For OpenOptions::connect. `connect` is a Python function from a URL to its client.
[[nodiscard]] decltype(OpenOptions::connect) to_connect(nb::handle connect);

/// For ImportOptions::download, with `ckptdb._hub.Model`.
[[nodiscard]] Download hub_client();

}  // namespace ckptdb::python
