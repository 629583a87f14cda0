#pragma once

// A source such as hf://OWNER/MODEL. The caller's client downloads, and this chooses the files, so
// that no second copy of the weights is fetched.

#include "common/converter.hpp"

namespace ckptdb::formats::huggingface {

[[nodiscard]] inline bool is_on_hub(const Path& source) {
  return source.native().starts_with("hf://");
}

/// Returns the local path of what the URL names, and reports each file that it leaves on the hub.
/// Throws InvalidArgument for a malformed URL, or if `download` is unset.
[[nodiscard]] Path download_from_hub(const std::string& url, const Download& download,
                                     const ReadOptions& options);

}  // namespace ckptdb::formats::huggingface
