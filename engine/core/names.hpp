#pragma once

// The names of nodes, refs and attachments: how they are split, matched by globs and checked. A
// node's name is the keys from the root of its tree, joined by slashes.

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ckptdb/snapshot_info.hpp"
#include "ckptdb/value.hpp"

namespace ckptdb::engine {

/// What follows `root` in `name`, or nothing if `name` is neither `root` nor below it.
[[nodiscard]] std::optional<std::string_view> relative_name(std::string_view name,
                                                            std::string_view root);

/// The dict key that `part` of a name stands for: a string, or with `prefer_number` an integer if
/// `part` spells one. Throws InvalidArgument if no key is spelled that way.
[[nodiscard]] Value key_named(std::string_view part, bool prefer_number);

/// Whether `name` equals or matches one of the globs, in which `*` crosses `/`.
[[nodiscard]] bool matches_any(std::span<const std::string> globs, const std::string& name);

/// A node's name as messages quote it.
[[nodiscard]] std::string quote_node(std::string_view name);

/// Whether `text` is a number, which as a ref means an id.
[[nodiscard]] bool looks_like_number(std::string_view text);

/// Attachments are exported as files, so their names must stay inside a folder.
[[nodiscard]] bool is_attachment_name(std::string_view name);

// These checks throw InvalidArgument.
void check_name_length(std::string_view name);
void check_ref_name(std::string_view name);
void check_attachment_name(std::string_view name);

}  // namespace ckptdb::engine
