#include "common/output_plan.hpp"

#include <algorithm>
#include <set>

#include "common/blob.hpp"
#include "common/progress_meter.hpp"
#include "common/staging.hpp"

namespace ckptdb::formats {
namespace {

void write_piece(const Snapshot& snapshot, const OutputFile::Piece& piece,
                 const Snapshot::Sink& sink) {
  if (const auto* stored = std::get_if<OutputFile::Stored>(&piece)) {
    stored->is_attachment ? snapshot.stream_attachment(stored->name, sink)
                          : snapshot.stream(stored->name, sink);
  } else if (const auto* repeated = std::get_if<OutputFile::Repeated>(&piece)) {
    constexpr std::uint64_t kItemsAtOnce = 65536;
    std::string items;
    for (std::uint64_t count = 0; count < std::min(kItemsAtOnce, repeated->count); ++count) {
      items += repeated->item;
    }
    for (std::uint64_t done = 0; done < repeated->count; done += kItemsAtOnce) {
      sink(bytes_in(items).first(std::min(kItemsAtOnce, repeated->count - done) *
                                 repeated->item.size()));
    }
  } else {
    sink(bytes_in(std::get<std::string>(piece)));
  }
}

}  // namespace

void OutputFile::add(std::string_view bytes) {
  if (pieces_.empty() || !std::holds_alternative<std::string>(pieces_.back())) {
    pieces_.emplace_back(std::string());
  }
  std::get<std::string>(pieces_.back()) += bytes;
  size_ += bytes.size();
}

void OutputFile::add(const TensorInfo& tensor) {
  pieces_.emplace_back(Stored{tensor.name, false});
  size_ += byte_size(tensor.dtype, tensor.shape);
}

void OutputFile::add(Repeated repeated) {
  size_ += repeated.item.size() * repeated.count;
  pieces_.emplace_back(std::move(repeated));
}

void OutputFile::add_attachment(const Snapshot& snapshot, const std::string& name) {
  pieces_.emplace_back(Stored{name, true});
  size_ += snapshot.attachment_size(name);
}

void write_files(const Snapshot& snapshot, const std::vector<OutputFile>& files,
                 const Path& destination, bool is_whole_folder, const Progress& progress) {
  using Target = Staging::Target;
  const Path folder = destination.parent_path();
  const bool is_one_file = files.size() == 1 && files[0].name() == destination.filename();
  std::uint64_t total = 0;
  std::set<Path> names;
  for (const OutputFile& file : files) {
    total += file.size();
    if (!names.insert(file.name()).second) {
      refuse(ErrorCode::Unsupported, file.name(), "would be the name of two files");
    }
    // Several files cannot be replaced at once, and half of a new set beside an old one is wrong.
    if (!is_whole_folder && files.size() > 1 && !is_stream(destination) &&
        std::filesystem::exists(folder / file.name())) {
      refuse(ErrorCode::Conflict, folder / file.name(), "exists; remove it or choose another name");
    }
  }
  Staging staging(destination, is_whole_folder ? Target::Folder
                               : is_one_file   ? Target::File
                                               : Target::Files);
  ProgressMeter meter(progress, total);
  for (const OutputFile& file : files) {
    StreamFile out = staging.create(file.name(), &meter);
    for (const OutputFile::Piece& piece : file.pieces()) {
      write_piece(snapshot, piece, [&](std::span<const std::byte> bytes) {
        out.write(bytes);
        meter.add(bytes.size());
      });
    }
    out.sync();
  }
  staging.publish();
}

}  // namespace ckptdb::formats
