#pragma once

// Reads the entries of the zip file that torch.save writes. Each blob keeps the file open.

#include <memory>
#include <optional>
#include <string>

#include "common/blob.hpp"

namespace ckptdb::formats::torch {

class Archive {
 public:
  /// Throws Corruption.
  explicit Archive(const Path& path);

  /// `name` is below the archive's one folder. It checks the entry's CRC, if it has one.
  [[nodiscard]] std::optional<Blob> find(const std::string& name) const;

 private:
  struct Open;

  std::shared_ptr<Open> open_;
  std::string folder_;
};

}  // namespace ckptdb::formats::torch
