#include <fmt/ranges.h>

#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "common/flat_tensors.hpp"
#include "common/folder_listing.hpp"
#include "paddle/jit.hpp"

namespace ckptdb::formats::paddle {
namespace {

/// The attachment is as untrusted as any file.
struct Layout {
  using Records = std::vector<std::pair<std::string, std::string>>;

  explicit Layout(const Bytes& attachment) {
    try {
      const auto parsed = nlohmann::json::parse(text_in(attachment));
      parsed.at("separate").get_to(is_separate);
      parsed.at("files").get_to(files);
    } catch (const nlohmann::json::exception& error) {
      malformed("the attachment {} is damaged: {}", quote(kLayoutAttachment), quote(error.what()));
    }
  }

  bool is_separate = false;
  std::vector<std::pair<std::string, Records>> files;
};

RecordHeader header_from_hex(const std::string& hex) {
  std::string bytes;
  for (std::size_t at = 0; at + 2 <= hex.size(); at += 2) {
    unsigned char byte = 0;
    std::from_chars(&hex[at], &hex[at] + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  Cursor in(Blob::of_text(std::move(bytes)));
  return RecordHeader::read(in);
}

OutputFile file_named(const std::string& name) {
  if (!is_plain_file_name(name)) {
    unsupported("{} cannot be the name of a file beside the program", quote(name));
  }
  return OutputFile(name);
}

}  // namespace

std::vector<OutputFile> plan_jit(const ExportView& snapshot, const ExportOptions& options,
                                 const std::string& prefix) {
  const Layout layout(snapshot.attachment(kLayoutAttachment));
  std::map<std::string, TensorInfo> tensors;
  std::set<std::string> unused;
  for (FlatTensor& tensor : flatten(snapshot, weights_of(snapshot, options))) {
    unused.insert(tensor.key);
    tensors.emplace(std::move(tensor.key), std::move(tensor.info));
  }
  std::vector<OutputFile> files;
  for (const auto& [label, records] : layout.files) {
    files.push_back(file_named(layout.is_separate ? label : prefix + label));
    for (const auto& [key, hex] : records) {
      const RecordHeader header = header_from_hex(hex);
      const auto tensor = tensors.find(key);
      if (tensor == tensors.end() || tensor->second.dtype != header.dtype ||
          tensor->second.shape != header.shape) {
        unsupported("the Paddle program needs {} as {} [{}], and the export has no such tensor",
                    quote(key), dtype_name(header.dtype), fmt::join(header.shape, ", "));
      }
      files.back().add(header.bytes);
      files.back().add(tensor->second);
      unused.erase(key);
    }
  }
  if (!unused.empty()) {
    unsupported(
        "the Paddle program has no place for {}; leave it out with include, or export a .pdparams",
        quote(tensors.at(*unused.begin()).name));
  }
  for (const std::string& name : snapshot.attachments()) {
    if (name.starts_with(kAttachmentPrefix)) {
      const std::string suffix = name.substr(kAttachmentPrefix.size());
      files.push_back(
          file_named((layout.is_separate ? std::string(kSeparatePrefix) : prefix) + suffix));
      suffix == kMeta ? files.back().add(update_meta(text_in(snapshot.attachment(name)),
                                                     snapshot.info().properties))
                      : files.back().add_attachment(snapshot, name);
    }
  }
  return files;
}

}  // namespace ckptdb::formats::paddle
