#pragma once

// Operations on names. Failures are Storage errors. No new, changed or removed name is durable
// until its folder has been synced.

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

/// A file that a store's own records point to. Throws Corruption if it is missing.
[[nodiscard]] File open_listed_file(const Path& path);

/// Fails with EEXIST if it is there already.
File create_file(const Path& path, const Permissions& permissions);

/// Returns false if it was there already.
bool make_folder(const Path& folder, const Permissions& permissions = {});

/// Creates the folder and any missing parents, durably.
void make_folders(const Path& folder, const Permissions& permissions = {});

void sync_folder(const Path& folder);

/// Writes and syncs a file, in place of any that has the name.
void write_file(const Path& path, std::initializer_list<std::span<const std::byte>> parts,
                const Permissions& permissions);

/// The same, and throws Corruption unless it then reads back.
void write_checked_file(const Path& path, std::initializer_list<std::span<const std::byte>> parts,
                        const Permissions& permissions);
void rename_over(const Path& from, const Path& to);

/// Fails with EEXIST if `to` exists.
void rename_without_replacing(const Path& from, const Path& to);

/// Gives each the other's name, atomically. Returns false if the file system cannot.
[[nodiscard]] bool try_exchange(const Path& first, const Path& second);

/// Gives a file that never changes a second name, or where that is refused, writes a synced copy.
void link_or_copy(const File& file, const Path& to, const Permissions& permissions);

/// Succeeds if the file is missing already.
void remove_file(const Path& path);

/// For tidying up, where a file that stays does no harm. Returns whether it is gone.
bool try_remove_file(const Path& path) noexcept;

}  // namespace ckptdb::engine
