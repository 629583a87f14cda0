#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>

#include "bindings.hpp"
#include "to_value.hpp"

namespace ckptdb::python {
namespace {

using namespace nb::literals;

std::optional<std::string> to_optional_text(nb::handle text) {
  return text.is_none() ? std::nullopt : std::optional(to_text(text));
}

void make_save_options(SaveOptions* self, std::optional<std::int64_t> step,
                       const nb::dict& properties, nb::handle attachments, nb::handle tag,
                       nb::handle branch, nb::handle parent, bool raw, bool full) {
  SaveOptions options{.step = step,
                      .properties = to_properties(properties),
                      .tag = to_optional_text(tag),
                      .branch = to_text(branch),
                      .parent = to_optional_text(parent),
                      .encoding = raw ? Encoding::Raw : Encoding::Auto,
                      .full = full,
                      .progress = interruptible()};
  if (!attachments.is_none()) {
    Attachments& files = options.attachments.emplace();
    for (const auto [name, file] : nb::borrow<nb::dict>(attachments)) {
      const auto encoded = nb::borrow<nb::bytes>(name);
      files.emplace(std::string(encoded.c_str(), encoded.size()), nb::cast<const Tensor&>(file));
    }
  }
  new (self) SaveOptions(std::move(options));
}

Store open(const std::filesystem::path& path, bool append, unsigned threads) {
  const OpenOptions options{.mode = append ? Mode::Append : Mode::Read,
                            .threads = threads,
                            .while_waiting = check_signals};
  return without_gil([&] { return Store::open(path, options); });
}

nb::tuple save(const Store& self, nb::handle state, nb::handle adapt, const SaveOptions& options) {
  const Value tree = to_value(state, adapt);
  return from_info(without_gil([&] { return self.save(tree, options); }));
}

nb::list snapshots(const Store& self, nb::handle branch) {
  const auto name = to_optional_text(branch);
  nb::list infos;
  for (const SnapshotInfo& info : without_gil([&] { return self.snapshots(name); })) {
    infos.append(from_info(info));
  }
  return infos;
}

Snapshot snapshot(const Store& self, nb::handle ref) {
  const Ref wanted = to_text(ref);
  return without_gil([&] { return self.snapshot(wanted); });
}

void tag(const Store& self, nb::handle name, nb::handle ref) {
  without_gil([&, text = to_text(name), target = to_text(ref)] { self.tag(text, target); });
}

void untag(const Store& self, nb::handle name) {
  without_gil([&, text = to_text(name)] { self.untag(text); });
}

void branch(const Store& self, nb::handle name, nb::handle ref, bool force) {
  without_gil(
      [&, text = to_text(name), target = to_text(ref)] { self.branch(text, target, force); });
}

nb::dict branches(const Store& self) {
  nb::dict heads;
  for (const auto& [name, head] : without_gil([&] { return self.branches(); })) {
    heads[from_text(name)] = head;
  }
  return heads;
}

}  // namespace

void bind_store(nb::module_& module) {
  nb::class_<SaveOptions>(module, "SaveOptions")
      .def("__init__", make_save_options, "step"_a.none(), "properties"_a, "attachments"_a.none(),
           "tag"_a.none(), "branch"_a.none(), "parent"_a.none(), "raw"_a, "full"_a);

  nb::class_<Store>(module, "Store")
      .def_static("open", open)
      .def("path", &Store::path)
      .def("save", save, "state"_a.none(), "adapt"_a, "options"_a)
      .def("snapshots", snapshots, "branch"_a.none())
      .def("snapshot", snapshot)
      .def("tag", tag, "name"_a.none(), "ref"_a)
      .def("untag", untag, "name"_a.none())
      .def("branch", branch, "name"_a.none(), "ref"_a, "force"_a)
      .def("branches", branches);
}

}  // namespace ckptdb::python
