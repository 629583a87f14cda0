#include "converters.hpp"
#include "safetensors/reader.hpp"
#include "safetensors/writer.hpp"

namespace ckptdb::formats::safetensors {
namespace {

namespace fs = std::filesystem;
using Layout = WeightsWriter::Layout;

bool has_usual_name(const Path& path) {
  return path.native().ends_with(kFileSuffix) || path.native().ends_with(kIndexSuffix);
}

Match recognises(const Path& source) {
  if (!fs::is_regular_file(source)) {
    return Match::No;
  }
  return has_header(source) ? Match::ByContent : has_usual_name(source) ? Match::ByName : Match::No;
}

Checkpoint read(const Path& source, const ImportOptions& /*options*/) {
  return read_weights(fs::is_directory(source) ? find_weights(source) : source).checkpoint;
}

void write(const Snapshot& snapshot, const Destination& to, const ExportOptions& options) {
  const Path& destination = to.path;
  const std::string name = destination.filename();
  const Layout layout = to.is_folder                   ? Layout::ShardsIfLarge
                        : name.ends_with(kIndexSuffix) ? Layout::Shards
                                                       : Layout::OneFile;
  const bool is_folder = layout == Layout::ShardsIfLarge;
  const WeightsWriter weights(snapshot, options, is_folder ? "model.safetensors" : name, layout);
  const Path folder = is_folder ? destination : destination.parent_path();
  // Several files cannot be replaced at once, and half of a new set beside an old index is wrong.
  for (const std::string& file : weights.file_names()) {
    if (layout == Layout::Shards && fs::exists(folder / file)) {
      refuse(ErrorCode::Conflict, folder / file, "exists; remove it or choose another name");
    }
  }
  Staging staging(destination, is_folder                  ? Staging::Target::Folder
                               : layout == Layout::Shards ? Staging::Target::Files
                                                          : Staging::Target::File);
  weights.write(staging);
  staging.publish();
}

}  // namespace

const Converter kConverter{"safetensors", recognises,
                           [](const Destination& to) { return has_usual_name(to.path); }, read,
                           write};

}  // namespace ckptdb::formats::safetensors
