#pragma once

// An export is planned as files that list their contents, and only then written. So whatever a
// format cannot hold is refused before any byte is written.

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "common/blob.hpp"

namespace ckptdb::formats {

class OutputFile {
 public:
  struct Repeated {
    std::string item;
    std::uint64_t count;
  };
  /// Gives the bytes of one piece, once the file is being written.
  using Producer = std::function<void(const ExportView& snapshot, const Snapshot::Sink& sink)>;

  /// `name` is relative, and may have folders.
  explicit OutputFile(Path name) : name_(std::move(name)) {}

  void add(std::string_view bytes);
  void add(const TensorInfo& tensor);
  void add(Repeated repeated);
  void add(const Blob& blob);
  void add(std::uint64_t size, Producer produce);
  void add_attachment(const ExportView& snapshot, const std::string& name);
  void pad_to(std::uint64_t alignment) {
    add(std::string((alignment - size_ % alignment) % alignment, '\0'));
  }

  [[nodiscard]] const Path& name() const { return name_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// Gives `sink` all of its bytes, in order.
  void write(const ExportView& snapshot, const Snapshot::Sink& sink) const;

 private:
  Path name_;
  std::vector<std::variant<std::string, Producer>> pieces_;
  std::uint64_t size_ = 0;
};

/// Writes the files in order: into `destination` if `is_whole_folder`, which must then be missing
/// or empty, and otherwise beside it. A single file replaces one of its name, but of several none
/// may exist.
void write_files(const ExportView& snapshot, const std::vector<OutputFile>& files,
                 const Path& destination, bool is_whole_folder, const Progress& progress);

}  // namespace ckptdb::formats
