#include "gguf/reader.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "common/flat_tensors.hpp"
#include "gguf/header.hpp"

namespace ckptdb::formats::gguf {
namespace {

constexpr std::string_view kDescription = "GGUF";

/// The short values are also properties, to be seen in a log.
Properties properties_of(const Header& header) {
  constexpr std::size_t kLongestValue = 256;
  constexpr std::size_t kMostProperties = 1000;
  Properties properties;
  for (const Entry& entry : header.metadata) {
    const bool is_short = entry.key.size() + entry.encoded.size() <= kLongestValue;
    const auto value =
        is_short && properties.size() < kMostProperties ? entry.scalar() : std::nullopt;
    const auto* text = value ? std::get_if<std::string>(&*value) : nullptr;
    if (value && (text == nullptr || is_utf8(*text))) {
      properties.emplace("gguf." + entry.key, *value);
    }
  }
  return properties;
}

class SetReader {
 public:
  explicit SetReader(std::size_t files) : files_(static_cast<std::int64_t>(files)) {}

  void add(const Blob& file) {
    Cursor in(file);
    Header header = Header::read(in);
    if (std::max<std::int64_t>(header.integer("split.count").value_or(1), 1) != files_ ||
        header.integer("split.no").value_or(0) != added_) {
      malformed("it is one of {} parts, which need their names, such as NAME-00001-of-{:05}.gguf",
                header.integer("split.count").value_or(1),
                header.integer("split.count").value_or(1));
    }
    add_tensors(header, file, in.position() + -in.position() % header.alignment());
    if (added_++ == 0) {
      whole_ = std::move(header);
    } else {
      whole_.tensors.insert(whole_.tensors.end(), header.tensors.begin(), header.tensors.end());
    }
  }

  Checkpoint finish() {
    if (files_ > 1) {
      if (whole_.integer("split.tensors.count") != static_cast<std::int64_t>(tensors_.size())) {
        malformed("its parts have {} tensors, which is not the number that it gives",
                  tensors_.size());
      }
      std::erase_if(whole_.metadata,
                    [](const Entry& entry) { return entry.key.starts_with("split."); });
    }
    return {Dict{{std::string(kModelKey), std::move(tensors_)}},
            properties_of(whole_),
            {{std::string(kHeaderAttachment), Blob::of_text(whole_.encode()).as_attachment()}}};
  }

 private:
  void add_tensors(const Header& header, const Blob& file, std::uint64_t start) {
    // A file with no tensors need not be padded.
    start = header.tensors.empty() ? file.size : start;
    const Blob data = file.part(start, file.size - std::min(start, file.size));
    std::uint64_t unclaimed = data.size;
    for (const TensorEntry& entry : header.tensors) {
      Tensor tensor = about_part(
          entry.name, [&] { return data.tensor_at(entry.offset, entry.dtype(), entry.shape); });
      if (!entry.type->dtype) {
        tensor.attributes.emplace(kGgufType, std::string(entry.type->name));
      }
      const std::uint64_t size = byte_size(tensor.dtype, tensor.shape);
      if (size > unclaimed || !names_.insert(entry.name).second) {
        malformed("{} overlaps another tensor, or has its name", quote(entry.name));
      }
      unclaimed -= size;
      tensors_.emplace_back(entry.name, std::move(tensor));
    }
  }

  std::int64_t files_;
  std::int64_t added_ = 0;
  Header whole_;
  Dict tensors_;
  std::set<std::string> names_;
};

}  // namespace

std::vector<Path> files_of_set(const Path& file) {
  constexpr std::size_t kDigits = 5;
  constexpr std::string_view kEnding = "00000-of-00000.gguf";
  const std::string& name = file.native();
  if (::fnmatch("*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf", name.c_str(),
                FNM_CASEFOLD) != 0) {
    return {file};
  }
  const std::size_t number_at = name.size() - kEnding.size();
  const int count = std::stoi(name.substr(number_at + kEnding.rfind('-') + 1, kDigits));
  std::vector<Path> files;
  for (int number = 1; number <= std::max(count, 1); ++number) {
    files.emplace_back(std::string(name).replace(number_at, kDigits, fmt::format("{:05}", number)));
  }
  return files;
}

Checkpoint read_files(const Path& any_of_them) {
  const std::vector<Path> files = files_of_set(any_of_them);
  SetReader reader(files.size());
  for (const Path& file : files) {
    about_file(file, kDescription, [&] { reader.add(Blob::of_file(file)); });
  }
  return about_file(files[0], kDescription, [&] { return reader.finish(); });
}

}  // namespace ckptdb::formats::gguf
