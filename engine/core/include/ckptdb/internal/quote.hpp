#pragma once

// Quoting of users' text in messages, so that no name can put control characters on a terminal.
// This folder is not installed.

#include <span>
#include <string>
#include <string_view>

namespace ckptdb {

/// As Python's "surrogatepass" takes it, which is how a snapshot's text is read.
[[nodiscard]] bool is_utf8(std::string_view text);

/// `text` with its control characters escaped, so that a terminal shows it and obeys none of it.
[[nodiscard]] std::string printable(std::string_view text);

/// `text` as messages quote it: printable, in single quotes, and cut short if it is very long.
[[nodiscard]] std::string quote(std::string_view text);

/// Quotes the first few names, and counts the rest.
[[nodiscard]] std::string quote_some(std::span<const std::string> names);

}  // namespace ckptdb
