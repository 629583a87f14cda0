// Takes the place of the converters under CKPTDB_CONVERTERS=OFF, so that programs link to either
// build.

#include "ckptdb/internal/model_folder.hpp"
#include "common/converter.hpp"

namespace ckptdb {
namespace {

[[noreturn]] void refuse_to(std::string_view action) {
  formats::unsupported("cannot {}: this ckptdb was built with CKPTDB_CONVERTERS=OFF", action);
}

}  // namespace

std::vector<std::string> format_names() { return {}; }

SnapshotInfo import_file(const formats::Path& /*source*/, const Store& /*store*/,
                         const ImportOptions& /*options*/) {
  refuse_to("import");
}

SnapshotInfo import_file(const formats::Path& /*source*/, const formats::Path& /*store*/,
                         const ImportOptions& /*options*/,
                         // NOLINTNEXTLINE(performance-unnecessary-value-param): a public signature.
                         OpenOptions /*open*/) {
  refuse_to("import");
}

std::vector<ImportedCheckpoint> import_all(
    const formats::Path& /*folder*/, const formats::Path& /*store*/,
    const ImportOptions& /*options*/,
    // NOLINTNEXTLINE(performance-unnecessary-value-param): a public signature.
    OpenOptions /*open*/, const OnImported& /*on_imported*/) {
  refuse_to("import");
}

std::string export_file(const Snapshot& /*snapshot*/, const formats::Path& /*destination*/,
                        const ExportOptions& /*options*/) {
  refuse_to("export");
}

ModelFolder describe_model_folder(const Snapshot& /*snapshot*/) { refuse_to("load a model"); }

}  // namespace ckptdb
