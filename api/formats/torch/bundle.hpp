#pragma once

// A zip file that holds files of torch.save, as those of Stable-Baselines3 do. Each becomes a key
// of the state, and the other entries become attachments.

#include "archive/zip_reader.hpp"

namespace ckptdb::formats::torch {

/// `zip` is the file at `path`, and is not itself what torch.save writes. Throws Unsupported, and
/// says what the file is, if it holds no such files.
[[nodiscard]] Checkpoint read_bundle(const Path& path, const ZipReader& zip,
                                     const ReadOptions& options);

/// The files that a program has put in a TorchScript archive, whose own files are in `folder`.
[[nodiscard]] Attachments extra_files_in(const Path& path, const ZipReader& zip,
                                         const std::string& folder, const ReadOptions& options);

}  // namespace ckptdb::formats::torch
