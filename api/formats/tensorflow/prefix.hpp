#pragma once

// TensorFlow names a bundle by the prefix that its files share. These functions find that prefix
// from whichever path a user gives.

#include "common/converter.hpp"

namespace ckptdb::formats::tensorflow {

inline constexpr std::string_view kIndexSuffix = ".index";
inline constexpr const char* kStateFile = "checkpoint";
inline constexpr const char* kSavedModelFile = "saved_model.pb";
inline constexpr const char* kSavedModelPrefix = "variables/variables";

[[nodiscard]] Match recognise_bundle(const Path& source);
/// The prefix of the bundle that a file of it, a prefix, a checkpoint folder or a SavedModel means.
[[nodiscard]] Path prefix_of(const Path& source);

}  // namespace ckptdb::formats::tensorflow
