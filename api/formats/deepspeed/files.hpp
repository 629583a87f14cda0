#pragma once

// Finds the files of a DeepSpeed checkpoint. Layouts in which ranks hold different parts of the
// model are refused, since no file says how those parts fit together.

#include <optional>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats::deepspeed {

/// Whether it is named as one of the files that an engine saves.
[[nodiscard]] bool is_state_file(const Path& path);

/// The folder with those files: the source, or the one that its file `latest` names.
[[nodiscard]] std::optional<Path> folder_of_files(const Path& source);

struct Files {
  std::vector<Path> models;      ///< One, or at stage 3 one for each rank.
  std::vector<Path> optimizers;  ///< One for each rank, or none without ZeRO.

  /// Throws Unsupported for tensor, pipeline or expert parallelism, and NotFound if a rank's file
  /// is missing.
  explicit Files(const Path& folder);

  [[nodiscard]] bool is_stage_3() const {
    return models[0].filename().native().starts_with("zero_");
  }
};

}  // namespace ckptdb::formats::deepspeed
