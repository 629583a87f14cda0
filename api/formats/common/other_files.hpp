#pragma once

// Tells what a file is when it is no checkpoint, so that an error can name the cause and the cure.

#include <string_view>

#include "common/file_names.hpp"

namespace ckptdb::formats {

inline constexpr std::string_view kLfsStart = "version https://git-lfs";
/// Follows the name of the file in a message.
inline constexpr std::string_view kLfsPointer =
    "is a Git LFS pointer; fetch the file with: git lfs pull";

[[nodiscard]] bool is_lfs_pointer(const Path& file);

/// Throws an error that says what the file is, if its first bytes are those of something that is
/// often mistaken for a checkpoint, such as a compressed file or a web page. Call it only once the
/// file has failed to be read, since a checkpoint may start with any bytes.
void refuse_if_something_else(const Path& file);

/// The same by its name, for formats that start in no way of their own.
void refuse_if_named_as_something_else(const Path& file);

}  // namespace ckptdb::formats
