#include "gaps.hpp"

#include <unordered_map>
#include <utility>

#include "ckptdb/internal/quote.hpp"

namespace ckptdb::python {
namespace {

struct Gaps {
  nb::object container;
  std::vector<std::size_t> positions;
};

/// The map is never destroyed, since the interpreter is gone by then.
std::unordered_map<PyObject*, Gaps>& known_gaps() {
  static auto* const known = new std::unordered_map<PyObject*, Gaps>();
  return *known;
}

}  // namespace

void forget_dropped_containers() {
  // Releasing a container may release the containers within it, and run code that comes back here.
  for (bool has_dropped = true; has_dropped;) {
    std::vector<nb::object> dropped;
    for (auto entry = known_gaps().begin(); entry != known_gaps().end();) {
      if (Py_REFCNT(entry->first) == 1) {
        dropped.push_back(std::move(entry->second.container));
        entry = known_gaps().erase(entry);
      } else {
        ++entry;
      }
    }
    has_dropped = !dropped.empty();
  }
}

void remember_gaps(nb::handle container, std::vector<std::size_t> positions) {
  if (static bool is_hooked = false; !std::exchange(is_hooked, true)) {
    nb::module_::import_("gc")
        .attr("callbacks")
        .attr("append")(nb::cpp_function(
            [](nb::handle /*phase*/, nb::handle /*info*/) { forget_dropped_containers(); }));
  }
  known_gaps().emplace(container.ptr(), Gaps{nb::borrow(container), std::move(positions)});
}

void refuse_unfilled_gaps(nb::handle object, const std::string& name) {
  const auto found = known_gaps().find(object.ptr());
  if (found == known_gaps().end()) {
    return;
  }
  for (const std::size_t at : found->second.positions) {
    if (at < nb::len(object) && object[at].is_none()) {
      throw Error(ErrorCode::Unsupported,
                  "cannot save " + quote(child_name(name, std::to_string(at))) +
                      ": include= left it out, and None only stands in for it; fill it, or to "
                      "save the None, copy its container");
    }
  }
}

}  // namespace ckptdb::python
