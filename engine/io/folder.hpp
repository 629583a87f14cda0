#pragma once

// Operations on the names in a folder. Failures are Storage errors. No new, changed or removed name
// is durable until its folder has been synced.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/file.hpp"
#include "io/permissions.hpp"

namespace ckptdb::engine {

[[nodiscard]] std::optional<std::uint64_t> size_if_present(const Path& path);

/// The names in a folder, in no order. A missing folder has none.
[[nodiscard]] std::vector<std::string> list_folder(const Path& folder);

/// Opens a file that a store's own records point to. Throws Corruption if the file is missing.
[[nodiscard]] File open_listed_file(const Path& path);

/// Fails with EEXIST if the file exists already.
File create_file(const Path& path, const Permissions& permissions);

/// Returns false if the folder existed already.
bool make_folder(const Path& folder, const Permissions& permissions = {});

/// Creates the folder and any missing parents, durably.
void make_folders(const Path& folder, const Permissions& permissions = {});

void sync_folder(const Path& folder);

/// Writes and syncs a file, replacing any file of that name.
void write_file(const Path& path, std::initializer_list<std::span<const std::byte>> parts,
                const Permissions& permissions);

/// As write_file(), and throws Corruption unless the file then reads back the same.
void write_checked_file(const Path& path, std::initializer_list<std::span<const std::byte>> parts,
                        const Permissions& permissions);
void rename_over(const Path& from, const Path& to);

/// Fails with EEXIST if `to` exists.
void rename_without_replacing(const Path& from, const Path& to);

/// Swaps the two names atomically. Returns false if the file system cannot.
[[nodiscard]] bool try_exchange(const Path& first, const Path& second);

/// Makes a hard link to a file that never changes, or a synced copy where links are refused.
void link_or_copy(const File& file, const Path& to, const Permissions& permissions);

/// Succeeds if the file is missing already.
void remove_file(const Path& path);

/// For tidying up, where a file that stays does no harm. Returns whether the file is gone.
bool try_remove_file(const Path& path) noexcept;

}  // namespace ckptdb::engine
