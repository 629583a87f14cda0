#pragma once

// An export is planned as files that list their contents, and only then written. So whatever a
// format cannot hold is refused before any byte is written.

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats {

class OutputFile {
 public:
  struct Stored {
    std::string name;
    bool is_attachment;
  };
  struct Repeated {
    std::string item;
    std::uint64_t count;
  };
  using Piece = std::variant<std::string, Stored, Repeated>;

  /// `name` is relative, and may have folders.
  explicit OutputFile(Path name) : name_(std::move(name)) {}

  void add(std::string_view bytes);
  void add(const TensorInfo& tensor);
  void add(Repeated repeated);
  void add_attachment(const Snapshot& snapshot, const std::string& name);
  void pad_to(std::uint64_t alignment) {
    add(std::string((alignment - size_ % alignment) % alignment, '\0'));
  }

  [[nodiscard]] const Path& name() const { return name_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] const std::vector<Piece>& pieces() const { return pieces_; }

 private:
  Path name_;
  std::vector<Piece> pieces_;
  std::uint64_t size_ = 0;
};

/// Writes the files in order: into `destination` if `is_whole_folder`, which must then be missing
/// or empty, and otherwise beside it. A single file replaces one of its name, but of several none
/// may exist.
void write_files(const Snapshot& snapshot, const std::vector<OutputFile>& files,
                 const Path& destination, bool is_whole_folder, const Progress& progress);

}  // namespace ckptdb::formats
