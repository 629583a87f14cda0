#include "common/blob.hpp"
#include "converters.hpp"
#include "ort/checkpoint.hpp"
#include "ort/schema.hpp"

namespace ckptdb::formats::ort {
namespace {

Match recognises(const Path& source) {
  const std::string start = start_of_file(source, 8);
  return start.size() == 8 && start.ends_with(kIdentifier) ? Match::ByContent : Match::No;
}

Checkpoint read(const Path& source, const ReadOptions& /*options*/) {
  if (std::filesystem::is_directory(source)) {
    refuse(ErrorCode::Unsupported, source,
           "is a folder; ONNX Runtime's checkpoints are read only in their form of one file");
  }
  return read_checkpoint(source);
}

void write(const ExportView& snapshot, const Destination& destination,
           const ExportOptions& options) {
  const auto files =
      plan_files(Contents(snapshot, options), snapshot.info().properties, destination.file_name());
  write_files(snapshot, files, destination.path, false, options.progress);
}

}  // namespace

// Its files have no usual name. Several systems use .ckpt.
const Converter kConverter{"ort", recognises, [](const Destination& /*to*/) { return false; }, read,
                           write};

}  // namespace ckptdb::formats::ort
