#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/blob.hpp"

namespace ckptdb::formats::torch {

/// The zip file of a torch.save. Its blobs keep it open.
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
