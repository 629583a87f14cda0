#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "ckptdb/formats.hpp"
#include "ckptdb/internal/local_path.hpp"
#include "ckptdb/internal/model_folder.hpp"
#include "objects.hpp"

namespace ckptdb::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;

/// `store` is a Store or a path. Returns the new snapshot's info, and what was left out.
template <typename Target>
nb::tuple import_to(const Path& source, const Target& store,
                    const std::optional<std::string>& format,
                    const std::optional<std::string>& variant, const SaveOptions& save,
                    nb::handle connect) {
  const OpenOptions opening{.connect = to_connect(connect)};
  std::vector<std::pair<Path, std::string>> skipped;
  const ImportOptions options{
      format, save,
      [&](const Path& file, std::string_view reason) { skipped.emplace_back(file, reason); },
      variant, hub_client()};
  const auto work = [&] {
    if constexpr (std::is_same_v<Target, Store>) {
      return import_file(source, store, options);
    } else {
      return import_file(source, store, options, opening);
    }
  };
  // Only on the caller's thread does an interrupt stop a download.
  const SnapshotInfo info = is_url(source) ? without_gil(work) : beside_handlers(work);
  nb::list left_out;
  for (const auto& [file, reason] : skipped) {
    left_out.append(nb::make_tuple(file, reason));
  }
  return nb::make_tuple(from_info(info), left_out);
}

/// Returns the name of each value that was written as something else, and what became of it.
nb::list export_to(const Snapshot& snapshot, const Path& destination,
                   const std::optional<std::string>& format, nb::handle root, nb::handle include,
                   const std::optional<std::string>& dtype) {
  ExportOptions options{
      .format = format, .include = to_texts(include), .progress = interruptible()};
  if (!root.is_none()) {
    options.root = to_text(root);
  }
  if (dtype) {
    options.dtype = export_dtype_named(*dtype);
  }
  std::vector<std::pair<std::string, std::string>> changes;
  options.on_change = [&](std::string_view name, std::string_view change) {
    changes.emplace_back(name, change);
  };
  without_gil([&] { export_file(snapshot, destination, options); });
  nb::list changed;
  for (const auto& [name, change] : changes) {
    changed.append(nb::make_tuple(from_text(name), from_text(change)));
  }
  return changed;
}

nb::bytes as_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

nb::tuple model_folder(const Snapshot& snapshot) {
  const ModelFolder folder = without_gil([&] { return describe_model_folder(snapshot); });
  nb::list attachments;
  for (const std::string& name : folder.attachments) {
    attachments.append(as_bytes(name));
  }
  nb::list weights;
  for (const auto& [file, key, info, is_view, offset, strides] : folder.weights) {
    weights.append(
        nb::make_tuple(from_text(file), from_text(key), from_info(info),
                       is_view ? nb::object(nb::make_tuple(offset, strides)) : nb::none()));
  }
  return nb::make_tuple(attachments,
                        folder.config ? nb::object(as_bytes(*folder.config)) : nb::none(), weights);
}

}  // namespace

void bind_formats(nb::module_& module) {
  module.def("import_file", import_to<Store>, "source"_a, "store"_a, "format"_a.none(),
             "variant"_a.none(), "options"_a, "connect"_a);
  module.def("import_file", import_to<Path>, "source"_a, "store"_a, "format"_a.none(),
             "variant"_a.none(), "options"_a, "connect"_a);
  module.def("model_folder", model_folder);
  module.def("export_file", export_to, "snapshot"_a, "destination"_a, "format"_a.none(),
             "root"_a.none(), "include"_a, "dtype"_a.none());
}

}  // namespace ckptdb::python
