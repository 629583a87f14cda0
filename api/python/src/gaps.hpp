#pragma once

// A load with `include` puts None where it leaves out an item of a list or tuple, and a save must
// not take that None for a value. The container stays a plain list or tuple, which has no room for
// a mark and no weak references. So each such container is held here, until a garbage collection
// finds that nothing else holds it. Every function needs the GIL.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "records.hpp"

namespace ckptdb::python {

/// The tag of a gap in a tree, which is never stored.
inline constexpr std::string_view kGapTag = "ckptdb.gap";

void remember_gaps(nb::handle container, std::vector<std::size_t> positions);

/// Runs at each collection and each load, so that a loop of loads holds at most one state.
void forget_dropped_containers();

/// Throws Unsupported if `object`, which has this name in a state, still has None in a gap.
void refuse_unfilled_gaps(nb::handle object, const std::string& name);

}  // namespace ckptdb::python
