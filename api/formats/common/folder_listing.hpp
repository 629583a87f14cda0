#pragma once

// Finds the files that make up a checkpoint in a folder. A file name that comes from another file
// is untrusted, and must not lead out of the folder.

#include <string>
#include <string_view>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats {

/// The files of a folder whose names end so, sorted, but for hidden ones. None if it is no folder.
[[nodiscard]] std::vector<Path> files_ending_in(std::string_view suffix, const Path& folder);

[[nodiscard]] bool is_store(const Path& folder);

/// Whether a name that comes from a file can only mean a file in the same folder.
[[nodiscard]] bool is_plain_file_name(const std::string& name);

/// The same for a path, which may lead into the folders below.
[[nodiscard]] bool stays_in_folder(const std::string& name);

/// The names of the files, quoted for a message. A long list ends in a count of the rest.
[[nodiscard]] std::string listed(const std::vector<Path>& files);

/// Throws InvalidArgument, and asks for a choice, unless there is just one.
[[nodiscard]] Path single_match(const std::vector<Path>& found, const Path& folder);

}  // namespace ckptdb::formats
