#include "archive/zip_writer.hpp"

#include <algorithm>
#include <memory>

#include "archive/checksums.hpp"
#include "archive/zip_format.hpp"

namespace ckptdb::formats {
namespace {

constexpr std::uint16_t kVersionWithZip64 = 45;
/// The CRC follows the data, and the name is UTF-8.
constexpr std::uint16_t kFlags = 0x0808;
/// The first of January 1980, so that equal states give equal files.
constexpr std::uint32_t kTime = 0x0021'0000;
/// The extra field that PyTorch pads with.
constexpr std::uint16_t kPaddingField = 0x4246;
constexpr std::uint64_t kAlignment = 64;

template <typename... Numbers>
std::string packed(Numbers... numbers) {
  std::string bytes;
  (append_fixed(bytes, numbers), ...);
  return bytes;
}

std::uint16_t size_of(const std::string& text) { return static_cast<std::uint16_t>(text.size()); }

std::string extra_field(std::uint16_t id, const std::string& content) {
  return packed(id, size_of(content)) + content;
}

/// Every size and offset takes its 64-bit form, so small files and large ones are written alike.
class ZipWriter {
 public:
  explicit ZipWriter(const Path& name) : out_(name) {}

  void add(OutputFile content) {
    const std::string name = content.name();
    if (name.size() > UINT16_MAX || name.find('\0') != std::string::npos) {
      unsupported("{} cannot be a name in a zip file", quote(name));
    }
    const Listed& entry = listed_.emplace_back(Listed{name, content.size(), out_.size()});
    std::string extra = extra_field(zip::kZip64Field, packed(std::uint64_t{0}, std::uint64_t{0}));
    const std::uint64_t unpadded =
        out_.size() + zip::kLocalHeaderBytes + name.size() + extra.size() + 4;
    extra += extra_field(kPaddingField, std::string(-unpadded % kAlignment, '\0'));
    out_.add(zip::kLocalHeader);
    out_.add(packed(kVersionWithZip64, kFlags, zip::kStored, kTime, std::uint32_t{0},
                    zip::kSeeZip64, zip::kSeeZip64, size_of(name), size_of(extra)));
    out_.add(name + extra);
    out_.add(entry.size, [content = std::move(content), crc = entry.crc](
                             const ExportView& snapshot, const Snapshot::Sink& sink) {
      *crc = Crc32();
      content.write(snapshot, [&](std::span<const std::byte> piece) {
        crc->add(piece);
        sink(piece);
      });
    });
    out_.add(zip::kDataDescriptor);
    add_crc(entry);
    out_.add(packed(entry.size, entry.size));
  }

  OutputFile finish() {
    const std::uint64_t start = out_.size();
    for (const Listed& entry : listed_) {
      add_to_directory(entry);
    }
    const std::uint64_t end = out_.size();
    const std::uint64_t count = listed_.size();
    // NumPy knows an empty file only by the plain record at its start.
    if (count > 0) {
      out_.add(zip::kDirectoryEnd64);
      out_.add(packed(std::uint64_t{44}, kVersionWithZip64, kVersionWithZip64, std::uint64_t{0},
                      count, count, end - start, start));
      out_.add(zip::kEndLocator64);
      out_.add(packed(std::uint32_t{0}, end, std::uint32_t{1}));
    }
    const auto short_count = static_cast<std::uint16_t>(std::min<std::uint64_t>(count, UINT16_MAX));
    const auto narrow = [](std::uint64_t number) {
      return static_cast<std::uint32_t>(std::min<std::uint64_t>(number, zip::kSeeZip64));
    };
    out_.add(zip::kDirectoryEnd);
    out_.add(packed(std::uint32_t{0}, short_count, short_count, narrow(end - start), narrow(start),
                    std::uint16_t{0}));
    return std::move(out_);
  }

 private:
  struct Listed {
    std::string name;
    std::uint64_t size;
    std::uint64_t header_offset;
    /// Known once the entry has been written.
    std::shared_ptr<Crc32> crc = std::make_shared<Crc32>();
  };

  void add_crc(const Listed& entry) {
    out_.add(sizeof(std::uint32_t),
             [crc = entry.crc](const ExportView& /*snapshot*/, const Snapshot::Sink& sink) {
               sink(bytes_in(packed(crc->value())));
             });
  }

  void add_to_directory(const Listed& entry) {
    const std::string extra =
        extra_field(zip::kZip64Field, packed(entry.size, entry.size, entry.header_offset));
    out_.add(zip::kDirectoryEntry);
    out_.add(packed(kVersionWithZip64, kVersionWithZip64, kFlags, zip::kStored, kTime));
    add_crc(entry);
    // It has no comment and no attributes, and is on the first disk.
    out_.add(packed(zip::kSeeZip64, zip::kSeeZip64, size_of(entry.name), size_of(extra),
                    std::uint16_t{0}, std::uint64_t{0}, zip::kSeeZip64));
    out_.add(entry.name + extra);
  }

  OutputFile out_;
  std::vector<Listed> listed_;
};

}  // namespace

OutputFile plan_zip(const Path& name, std::vector<OutputFile> entries) {
  ZipWriter writer(name);
  for (OutputFile& entry : entries) {
    writer.add(std::move(entry));
  }
  return writer.finish();
}

}  // namespace ckptdb::formats
