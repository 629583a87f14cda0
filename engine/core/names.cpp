#include "core/names.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <filesystem>
#include <unordered_set>

#include "ckptdb/limits.hpp"
#include "ckptdb/value.hpp"
#include "core/fail.hpp"

namespace ckptdb {
namespace {

std::string escaped(std::string_view text) {
  const auto is_special = [](unsigned char code) {
    return code == '/' || code == '%' || code < 0x20 || code == 0x7f;
  };
  if (std::ranges::none_of(text, is_special)) {
    return std::string(text);
  }
  std::string part;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    part += is_special(code) ? fmt::format("%{:02X}", code) : std::string(1, letter);
  }
  return part;
}

std::string hex(const Bytes& bytes) {
  std::string text;
  for (const std::byte byte : bytes) {
    text += fmt::format("{:02x}", std::to_integer<unsigned>(byte));
  }
  return text;
}

std::string typed_text(const Value& scalar) {
  if (scalar.is<None>()) {
    return "none";
  }
  if (const auto* flag = scalar.get_if<bool>()) {
    return *flag ? "true" : "false";
  }
  if (const auto* number = scalar.get_if<std::int64_t>()) {
    return std::to_string(*number);
  }
  if (const auto* number = scalar.get_if<BigInt>()) {
    return "int:" + hex(number->bytes);
  }
  if (const auto* number = scalar.get_if<double>()) {
    return fmt::format("float:{:016x}", std::bit_cast<std::uint64_t>(*number));
  }
  if (const auto* text = scalar.get_if<std::string>()) {
    return "str:" + escaped(*text);
  }
  if (const auto* bytes = scalar.get_if<Bytes>()) {
    return "bytes:" + hex(*bytes);
  }
  engine::fail(
      ErrorCode::Unsupported,
      "a key must be none, a bool, a number, a string or bytes, not a container or tensor");
}

std::string key_name(const Value& key) {
  if (const auto* text = key.get_if<std::string>(); text != nullptr && !text->empty()) {
    return escaped(*text);
  }
  if (const auto* tagged = key.get_if<Tagged>()) {
    return fmt::format("%({})({})", escaped(tagged->tag), typed_text(tagged->content));
  }
  return fmt::format("%({})", typed_text(key));
}

}  // namespace

std::vector<std::string> key_names(const Dict& dict) {
  std::vector<std::string> names;
  names.reserve(dict.size());
  std::unordered_set<std::string_view> numeric_strings;
  for (const auto& entry : dict) {
    names.push_back(key_name(entry.first));
    const auto* text = entry.first.get_if<std::string>();
    if (text != nullptr && engine::looks_like_number(*text)) {
      numeric_strings.insert(*text);
    }
  }
  // An integer is an ordinary key, and appears as typed unless a string beside it reads the same.
  for (std::size_t at = 0; at < dict.size(); ++at) {
    if (const auto* number = dict[at].first.get_if<std::int64_t>()) {
      if (std::string plain = std::to_string(*number); !numeric_strings.contains(plain)) {
        names[at] = std::move(plain);
      }
    }
  }
  return names;
}

std::string child_name(std::string_view parent, std::string_view part) {
  std::string name;
  name.reserve(parent.size() + 1 + part.size());
  name += parent;
  if (!parent.empty() && !part.empty()) {
    name += '/';
  }
  name += part;
  return name;
}

namespace engine {

std::optional<std::string_view> relative_name(std::string_view name, std::string_view root) {
  if (!name.starts_with(root)) {
    return std::nullopt;
  }
  const std::string_view rest = name.substr(root.size());
  if (root.empty() || rest.empty()) {
    return rest;
  }
  return rest.starts_with('/') ? std::optional(rest.substr(1)) : std::nullopt;
}

Value key_named(std::string_view part, bool prefer_number) {
  const char* const end = part.data() + part.size();
  std::int64_t number = 0;
  std::from_chars(part.data(), end, number);
  if (prefer_number && std::to_string(number) == part) {
    return number;
  }
  std::string text;
  for (const char* next = part.data(); next != end;) {
    auto code = static_cast<unsigned char>(*next++);
    if (code == '%' && end - next >= 2) {
      next = std::from_chars(next, next + 2, code, 16).ptr;
    }
    text += static_cast<char>(code);
  }
  if (text.empty() || escaped(text) != part) {
    fail(ErrorCode::InvalidArgument,
         "{} cannot be a new part of a name: it is empty, or has '/', '%' or a control character "
         "that is not written as %XX",
         quote(part));
  }
  return text;
}

bool matches_any(std::span<const std::string> globs, const std::string& name) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return glob == name || ::fnmatch(glob.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
  });
}

std::string quote_node(std::string_view name) { return name.empty() ? "the state" : quote(name); }

bool looks_like_number(std::string_view text) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  if (text.starts_with('-') || text.starts_with('+')) {
    text.remove_prefix(1);
  }
  return std::ranges::all_of(text,
                             [&](char letter) { return is_digit(letter) || letter == '.'; }) &&
         std::ranges::any_of(text, is_digit) && std::ranges::count(text, '.') <= 1;
}

void check_name_length(std::string_view name) {
  if (name.size() > limits::kNameBytes) {
    fail(ErrorCode::InvalidArgument, "the name {} has {} bytes, past the limit of {}",
         quote(name.substr(0, 80)), name.size(), limits::kNameBytes);
  }
}

void check_ref_name(std::string_view name) {
  check_name_length(name);
  if (name.empty() || looks_like_number(name)) {
    fail(ErrorCode::InvalidArgument,
         "{} cannot name a tag or branch, which may be neither empty nor a number", quote(name));
  }
}

bool is_attachment_name(std::string_view name) {
  const std::filesystem::path path(name);
  return path.is_relative() && path.has_filename() && name != "." &&
         path.lexically_normal().native() == name && *path.begin() != ".." &&
         name.find('\0') == std::string_view::npos;
}

void check_attachment_name(std::string_view name) {
  check_name_length(name);
  if (!is_attachment_name(name)) {
    fail(ErrorCode::InvalidArgument,
         "{} cannot name an attachment, which takes a relative path without '.' or '..'",
         quote(name));
  }
}

}  // namespace engine
}  // namespace ckptdb
