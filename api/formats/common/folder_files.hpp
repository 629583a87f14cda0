#pragma once

// The small files that lie beside a checkpoint's tensors, such as a config or a tokenizer. An
// import attaches them, and reports each file that it leaves out.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/blob.hpp"

namespace ckptdb::formats {

inline constexpr std::uint64_t kLargestAttachment = std::uint64_t{64} << 20U;
inline constexpr std::string_view kAnotherCheckpoint =
    "it is another checkpoint; name it to import it";
inline constexpr std::string_view kTooLargeToAttach = "it is larger than 64 MiB";

/// That the file is a Git LFS pointer, or is larger than `most_bytes`.
[[nodiscard]] std::optional<std::string> reason_not_to_attach(
    const Blob& file, std::uint64_t most_bytes = kLargestAttachment);

/// The files below a folder, by their paths from it, sorted. Hidden files, stores, and the folders
/// that `is_entered` turns down are passed over. Throws NotFound for a link that leads nowhere.
[[nodiscard]] std::vector<FolderEntry> files_below(
    const Path& folder, const ReadOptions& options,
    const std::function<bool(const Path& name)>& is_entered = nullptr);

/// Attaches the files of a folder that `is_read` turns down, and enters only the folders that it
/// turns down.
void attach_the_rest(const Path& folder, const std::function<bool(const Path& name)>& is_read,
                     Attachments& attachments, const ReadOptions& options);

/// Attaches a file under its name, or reports why not.
void attach(const Path& folder, const FolderEntry& file, Attachments& attachments,
            const ReadOptions& options, std::uint64_t most_bytes = kLargestAttachment);

}  // namespace ckptdb::formats
