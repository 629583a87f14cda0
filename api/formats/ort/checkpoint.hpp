#pragma once

// Reads and writes ONNX Runtime's training checkpoints: parameters, one optimizer and properties.
// An export refuses what the format cannot hold before any file is written.

#include <optional>
#include <string>
#include <vector>

#include "common/converter.hpp"
#include "common/output_plan.hpp"

namespace ckptdb::formats::ort {

/// What a snapshot becomes in ONNX Runtime's terms.
struct Contents {
  struct Named {
    std::string name;
    TensorInfo tensor;
    bool is_zeros = false;  ///< It only has the dtype and shape of `tensor`.
  };
  struct State {
    std::string parameter;
    std::vector<Named> momentums;
  };
  struct Group {
    std::int64_t step = 0;
    float initial_rate = 0;
    std::vector<State> states{};
  };

  /// With a root or globs, it has no optimizer. Throws Unsupported for what the format cannot hold.
  Contents(const ExportView& snapshot, const ExportOptions& options);

  std::vector<Named> trainable;
  std::vector<Named> frozen;
  bool is_nominal = false;
  std::optional<Group> optimizer;
};

[[nodiscard]] Checkpoint read_checkpoint(const Path& file);

/// The checkpoint `name`; and before it, from 1800 MiB on, its external data. Throws Unsupported
/// for a dtype or a property that the format cannot hold.
[[nodiscard]] std::vector<OutputFile> plan_files(const Contents& contents,
                                                 const Properties& properties, const Path& name);

}  // namespace ckptdb::formats::ort
