#include "common/other_files.hpp"

#include <algorithm>
#include <array>

#include "common/blob.hpp"

namespace ckptdb::formats {
namespace {

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  std::string_view description;
};

constexpr std::string_view kOldGgml = "is in a GGML format from before GGUF; convert it to GGUF";

constexpr auto kSignatures = std::to_array<Signature>({
    {0, "\x1f\x8b\x08", "is compressed with gzip; decompress it first"},
    {0, "BZh", "is compressed with bzip2; decompress it first"},
    {0, "\xfd\x37zXZ", "is compressed with xz; decompress it first"},
    {0, "\x28\xb5\x2f\xfd", "is compressed with zstd; decompress it first"},
    {0, "\x04\x22\x4d\x18", "is compressed with LZ4; decompress it first"},
    {0, "7z\xbc\xaf", "is a 7-Zip archive; unpack it first"},
    {0, "Rar!\x1a", "is a RAR archive; unpack it first"},
    {257, "ustar", "is a tar archive; unpack it first"},
    {0, "\x89HDF\r\n", "is an HDF5 file, as Keras writes; save it as a TensorFlow checkpoint"},
    {4, "TFL3", "is a TensorFlow Lite model, which ckptdb does not read"},
    {0, "lmgg", kOldGgml},
    {0, "fmgg", kOldGgml},
    {0, "tjgg", kOldGgml},
    {0, "/annex/objects/", "is a git-annex pointer; fetch the file with: git annex get"},
});

/// What a download leaves when the server sent a page or an error in place of the file.
std::optional<std::string_view> described_as_markup(std::string_view start) {
  const std::size_t first = std::min(start.find_first_not_of("\xef\xbb\xbf \t\r\n"), start.size());
  const std::string text = in_lower_case(std::string(start.substr(first)));
  if (text.starts_with('<') &&
      (text.starts_with("<!doctype html") || text.find("<html") != std::string::npos ||
       text.starts_with("<head"))) {
    return "is an HTML page, which a failed download often leaves; download the file itself";
  }
  if (text.starts_with("<?xml")) {
    return "is an XML document, which a failed download often leaves; download the file itself";
  }
  return std::nullopt;
}

/// The first few bytes of a file that was cut short may be letters by chance.
bool is_text_in_place_of_weights(const Path& file, std::string_view start) {
  constexpr std::size_t kShortest = 9;
  constexpr auto kExtensions = std::to_array<std::string_view>(
      {".bin", ".ckpt", ".gguf", ".npz", ".pt", ".pth", ".safetensors"});
  return start.size() >= kShortest && std::ranges::count(kExtensions, extension_of(file)) > 0 &&
         std::ranges::all_of(start, [](char each) {
           return (each >= ' ' && each <= '~') || each == '\n' || each == '\r' || each == '\t';
         });
}

}  // namespace

bool is_lfs_pointer(const Path& file) { return start_of_file(file, kLfsStart.size()) == kLfsStart; }

void refuse_if_something_else(const Path& file) {
  constexpr std::uint64_t kLookedAt = 512;
  if (!std::filesystem::is_regular_file(file)) {
    return;
  }
  if (is_lfs_pointer(file)) {
    refuse(ErrorCode::Corruption, file, "{}", kLfsPointer);
  }
  const std::string start = start_of_file(file, kLookedAt);
  if (start.empty()) {
    refuse(ErrorCode::Corruption, file, "is empty; it may have been truncated as it was written");
  }
  if (start == std::string(kLookedAt, '\0')) {
    refuse(ErrorCode::Corruption, file,
           "starts with nothing but zeros, as an unfinished download does");
  }
  for (const auto& [offset, bytes, description] : kSignatures) {
    if (start.size() > offset && std::string_view(start).substr(offset).starts_with(bytes)) {
      refuse(ErrorCode::Unsupported, file, "{}", description);
    }
  }
  if (const auto description = described_as_markup(start)) {
    refuse(ErrorCode::Corruption, file, "{}", *description);
  }
  if (is_text_in_place_of_weights(file, start)) {
    constexpr std::size_t kShown = 80;
    refuse(ErrorCode::Corruption, file, "is text, which a failed download often leaves: {}",
           quote(start.substr(0, kShown)));
  }
}

void refuse_if_named_as_something_else(const Path& file) {
  const std::string extension = extension_of(file);
  if (extension == ".onnx") {
    refuse(ErrorCode::Unsupported, file,
           "is an ONNX model, and ckptdb reads only ONNX Runtime's training checkpoints");
  }
  if (extension == ".msgpack") {
    refuse(ErrorCode::Unsupported, file,
           "is a MessagePack file, as Flax writes; save it with Orbax");
  }
}

}  // namespace ckptdb::formats
