#include "ckptdb/internal/local_path.hpp"
#include "common/run_record.hpp"
#include "common/staging.hpp"
#include "registry.hpp"

std::string ckptdb::export_file(const Snapshot& snapshot, const std::filesystem::path& destination,
                                const ExportOptions& options) {
  using namespace formats;
  return with_storage_errors("write", [&] {
    const Path absolute = destination == "-" ? Path(kStandardOutput) : local_path(destination);
    const Destination to{without_last_slash(absolute),
                         !absolute.has_filename() || is_directory(absolute)};
    const Converter& converter =
        options.format ? converter_named(*options.format) : converter_for(to);
    if (converter.write == nullptr) {
      unsupported("the format {} is only imported; the format torch holds a whole state",
                  converter.name);
    }
    const ExportView view(snapshot, options.dtype);
    check_equal_on_all_ranks(view, options);
    converter.write(view, to, options);
    return std::string(converter.name);
  });
}
