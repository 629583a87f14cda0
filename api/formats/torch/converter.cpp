#include "converters.hpp"
#include "torch/bundle.hpp"
#include "torch/reader.hpp"
#include "torch/writer.hpp"

namespace ckptdb::formats::torch {
namespace {

bool has_usual_name(const Path& path) {
  return extension_of(path) == ".pt" || extension_of(path) == ".pth" ||
         has_suffix(path, ".pth.tar") || has_suffix(path, ".pt.tar");
}

/// Any zip file is taken that no other format claims, so that an error can say what it holds.
Match recognises(const Path& source) {
  const std::string start = start_of_file(source, kBytesToRecognise);
  if (is_legacy(start) ||
      (ZipReader::starts(start) && npz::kConverter.recognises_source(source) != Match::ByContent)) {
    return Match::ByContent;
  }
  return std::filesystem::is_regular_file(source) && has_usual_name(source) ? Match::ByName
                                                                            : Match::No;
}

Checkpoint read(const Path& source, const ReadOptions& options) {
  const Blob file = Blob::of_file(source);
  Checkpoint checkpoint;
  if (ZipReader::starts(file.start(kBytesToRecognise))) {
    const ZipReader zip =
        about_file(source, kDescription, [&] { return ZipReader(file, options); });
    const auto folder = folder_of_pickle(zip);
    if (!folder) {
      return read_bundle(source, zip, options);
    }
    checkpoint.attachments = extra_files_in(source, zip, *folder, options);
  }
  checkpoint.state = about_file(source, kDescription, [&] { return read_state(file, options); });
  return checkpoint;
}

void write(const ExportView& snapshot, const Destination& destination,
           const ExportOptions& options) {
  const Selection selection{options.root.value_or(""), options.include};
  write_files(snapshot, {plan_file(snapshot, selection, destination.file_name(), options)},
              destination.path, false, options.progress);
}

}  // namespace

const Converter kConverter{
    "torch", recognises,
    [](const Destination& to) { return !to.is_folder && has_usual_name(to.path); }, read, write};

}  // namespace ckptdb::formats::torch
