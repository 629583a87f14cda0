#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <bit>
#include <memory>

#include "bindings.hpp"
#include "gaps.hpp"
#include "to_value.hpp"

namespace ckptdb::python {
namespace {

using namespace nb::literals;

Slice to_slice(nb::handle ranges) {
  Slice slice;
  for (const nb::handle range : ranges) {
    const auto [start, stop, step] = nb::cast<std::array<std::uint64_t, 3>>(range);
    slice.push_back({start, stop, step});
  }
  return slice;
}

std::vector<ReadRequest> to_requests(const nb::list& requests) {
  std::vector<ReadRequest> converted;
  for (const nb::handle request : requests) {
    converted.push_back(
        {to_text(request[0]), nb::cast<const Tensor&>(request[1]), to_slice(request[2])});
  }
  return converted;
}

/// `requests` is None for the whole snapshot, or else has a name and ranges for each, and perhaps
/// the address and size of a mapping.
void check_pages(const Snapshot& self, nb::handle requests) {
  if (requests.is_none()) {
    without_gil([&] { self.check(interruptible()); });
    return;
  }
  std::vector<CheckRequest> converted;
  for (const nb::handle request : requests) {
    converted.push_back({to_text(request[0]), to_slice(request[1])});
    if (nb::len(request) > 2) {
      converted.back().mapped = {
          std::bit_cast<const std::byte*>(nb::cast<std::uintptr_t>(request[2])),
          nb::cast<std::size_t>(request[3])};
    }
  }
  without_gil([&] { self.check(converted, interruptible()); });
}

nb::tuple tensor(const Snapshot& self, nb::handle name) {
  const std::string wanted = to_text(name);
  return from_info(without_gil([&] { return self.tensor(wanted); }));
}

Value tree(const Snapshot& self, nb::handle root, nb::handle include) {
  forget_dropped_containers();
  const Selection selection{to_text(root), to_texts(include), Tagged{std::string(kGapTag), None()}};
  return without_gil([&] { return self.tree(selection); });
}

void read(const Snapshot& self, const nb::list& requests) {
  const auto converted = to_requests(requests);
  without_gil([&] { self.read(converted, interruptible()); });
}

/// Requests that are converted once, for a follower that makes the same ones at every update.
struct Requests {
  std::vector<ReadRequest> converted;
};

void update(const Snapshot& self, const Requests& requests, const Snapshot& since,
            nb::handle once_checked) {
  const auto call_back = [&] {
    const GilHeld held;
    (void)call(once_checked);
  };
  without_gil([&] { self.update(requests.converted, since, {call_back, interruptible()}); });
}

/// A NumPy array that takes over the vector's memory.
template <typename Item, typename Stored>
nb::object to_array(std::vector<Stored> items) {
  auto owned = std::make_unique<std::vector<Stored>>(std::move(items));
  const nb::capsule owner(
      owned.get(), [](void* vector) noexcept { delete static_cast<std::vector<Stored>*>(vector); });
  std::vector<Stored>& kept = *owned.release();
  return nb::ndarray<nb::numpy, Item>(kept.data(), {kept.size()}, owner).cast();
}

/// `since` is a Snapshot or the text of a ref.
nb::list changes(const Snapshot& self, nb::handle since, nb::handle root) {
  const ChangesOptions options{to_text(root), interruptible()};
  const auto compare = [&](const auto& with) {
    return without_gil([&] { return self.changes(with, options); });
  };
  nb::list found;
  for (auto& [name, info, indices, values] : nb::isinstance<Snapshot>(since)
                                                 ? compare(*nb::inst_ptr<Snapshot>(since))
                                                 : compare(Ref(to_text(since)))) {
    found.append(nb::make_tuple(from_text(name), from_info(info),
                                indices ? to_array<std::int64_t>(std::move(*indices)) : nb::none(),
                                to_array<std::uint8_t>(std::move(values))));
  }
  return found;
}

std::vector<Mapping> map(const Snapshot& self, nb::handle names, bool verify) {
  const auto wanted = to_texts(names);
  return without_gil([&] { return self.map_all(wanted, {verify, interruptible()}); });
}

/// `since` is None, a Snapshot or the text of a ref.
nb::tuple load_into(const Snapshot& self, nb::handle state, nb::handle adapt, nb::handle root,
                    bool strict, nb::handle since) {
  const Value targets = to_value(state, adapt, Purpose::Fill);
  const auto* open = nb::isinstance<Snapshot>(since) ? nb::inst_ptr<Snapshot>(since) : nullptr;
  const LoadIntoOptions options{to_text(root), strict,
                                open != nullptr ? std::nullopt : to_optional_text(since),
                                interruptible()};
  const LoadStatus status = without_gil([&] {
    return open != nullptr ? self.load_into(targets, *open, options)
                           : self.load_into(targets, options);
  });
  return nb::make_tuple(from_texts(status.missing), from_texts(status.unexpected));
}

nb::tuple diff(const Snapshot& self, nb::handle other) {
  const auto compare = [&](const auto& with) {
    return without_gil([&] { return self.diff(with); });
  };
  const SnapshotDiff found = nb::isinstance<Snapshot>(other)
                                 ? compare(*nb::inst_ptr<Snapshot>(other))
                                 : compare(Ref(to_text(other)));
  return nb::make_tuple(from_texts(found.added), from_texts(found.removed),
                        from_texts(found.changed));
}

bool hold_the_same(const Snapshot& self, nb::handle name, nb::handle other) {
  return without_gil([&, first = to_text(name), second = to_text(other)] {
    return self.hold_the_same(first, second);
  });
}

nb::list attachments(const Snapshot& self) {
  nb::list names;
  for (const std::string& name : without_gil([&] { return self.attachments(); })) {
    names.append(nb::bytes(name.data(), name.size()));
  }
  return names;
}

nb::bytes attachment(const Snapshot& self, const nb::bytes& name) {
  const std::string wanted(name.c_str(), name.size());
  return from_bytes(without_gil([&] { return self.attachment(wanted); }));
}

void link_to(const Snapshot& self, const std::filesystem::path& folder) {
  without_gil([&] { self.link_to(folder); });
}

}  // namespace

void bind_snapshot(nb::module_& module) {
  nb::class_<Requests>(module, "Requests")
      .def("__init__", [](Requests* self, const nb::list& requests) {
        new (self) Requests{to_requests(requests)};
      });
  nb::class_<Snapshot>(module, "Snapshot")
      .def("info", [](const Snapshot& self) { return from_info(self.info()); })
      .def("names",
           [](const Snapshot& self) {
             return from_texts(without_gil([&] { return self.names(); }));
           })
      .def("tensor", tensor, "name"_a.none())
      .def("tree", tree, "root"_a.none(), "include"_a)
      .def("read", read)
      .def("update", update)
      .def("changes", changes, "since"_a, "root"_a.none())
      .def("check", check_pages, "requests"_a.none())
      .def("map", map)
      .def("load_into", load_into, "state"_a.none(), "adapt"_a, "root"_a.none(), "strict"_a,
           "since"_a.none())
      .def("diff", diff)
      .def("hold_the_same", hold_the_same)
      .def("attachments", attachments)
      .def("attachment", attachment)
      .def("link_to", link_to);
}

}  // namespace ckptdb::python
