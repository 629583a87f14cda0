#include "common/output_plan.hpp"

#include <algorithm>
#include <set>

#include "common/progress_meter.hpp"
#include "common/staging.hpp"

namespace ckptdb::formats {

void OutputFile::add(std::string_view bytes) {
  if (pieces_.empty() || !std::holds_alternative<std::string>(pieces_.back())) {
    pieces_.emplace_back(std::string());
  }
  std::get<std::string>(pieces_.back()) += bytes;
  size_ += bytes.size();
}

void OutputFile::add(std::uint64_t size, Producer produce) {
  pieces_.emplace_back(std::move(produce));
  size_ += size;
}

void OutputFile::add(const TensorInfo& tensor) {
  add(byte_size(tensor.dtype, tensor.shape),
      [name = tensor.name](const ExportView& snapshot, const Snapshot::Sink& sink) {
        snapshot.stream(name, sink);
      });
}

void OutputFile::add(const Blob& blob) {
  add(blob.size,
      [blob](const ExportView& /*snapshot*/, const Snapshot::Sink& sink) { blob.stream(sink); });
}

void OutputFile::add(Repeated repeated) {
  const std::uint64_t size = repeated.item.size() * repeated.count;
  add(size,
      [repeated = std::move(repeated)](const ExportView& /*snapshot*/, const Snapshot::Sink& sink) {
        constexpr std::uint64_t kItemsAtOnce = 65536;
        std::string items;
        for (std::uint64_t count = 0; count < std::min(kItemsAtOnce, repeated.count); ++count) {
          items += repeated.item;
        }
        for (std::uint64_t done = 0; done < repeated.count; done += kItemsAtOnce) {
          sink(bytes_in(items).first(std::min(kItemsAtOnce, repeated.count - done) *
                                     repeated.item.size()));
        }
      });
}

void OutputFile::add_attachment(const ExportView& snapshot, const std::string& name) {
  add(snapshot.attachment_size(name), [name](const ExportView& from, const Snapshot::Sink& sink) {
    from.stream_attachment(name, sink);
  });
}

void OutputFile::write(const ExportView& snapshot, const Snapshot::Sink& sink) const {
  for (const auto& piece : pieces_) {
    if (const auto* produce = std::get_if<Producer>(&piece)) {
      (*produce)(snapshot, sink);
    } else {
      sink(bytes_in(std::get<std::string>(piece)));
    }
  }
}

void write_files(const ExportView& snapshot, const std::vector<OutputFile>& files,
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
    file.write(snapshot, [&](std::span<const std::byte> bytes) {
      out.write(bytes);
      meter.add(bytes.size());
    });
    out.sync();
  }
  staging.publish();
}

}  // namespace ckptdb::formats
