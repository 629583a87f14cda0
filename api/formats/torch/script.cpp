#include "torch/script.hpp"

#include <algorithm>
#include <sstream>

namespace ckptdb::formats::torch {
namespace {

using pickle::Kind;
using pickle::Object;

constexpr std::uint64_t kLongestSource = 256U << 20U;

void add_quoted_names(std::string_view line, std::vector<std::string>& names) {
  for (std::size_t start = line.find('"'); start != std::string_view::npos;) {
    const std::size_t end = line.find('"', start + 1);
    if (end == std::string_view::npos) {
      malformed("its code has a list of names that does not end");
    }
    names.emplace_back(line.substr(start + 1, end - start - 1));
    start = line.find('"', end + 1);
  }
}

std::map<std::string, std::vector<std::string>> classes_in(const std::string& source) {
  constexpr std::string_view kStart = "class ";
  constexpr std::string_view kEnd = "(Module):";
  std::map<std::string, std::vector<std::string>> classes;
  std::vector<std::string>* entries = nullptr;
  std::istringstream lines(source);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(kStart)) {
      const std::size_t end = line.find(kEnd);
      entries = end != std::string::npos ? &classes[line.substr(kStart.size(), end - kStart.size())]
                                         : nullptr;
    } else if (entries != nullptr && (line.starts_with("  __parameters__ = [") ||
                                      line.starts_with("  __buffers__ = ["))) {
      add_quoted_names(line, *entries);
    }
  }
  return classes;
}

}  // namespace

const std::vector<std::string>* ScriptModules::entries_of(const Object& object) {
  if (object.kind != Kind::Call || !object.name().starts_with("__torch__.")) {
    return nullptr;
  }
  const std::size_t dot = object.name().rfind('.');
  std::string file = object.name().substr(0, dot);
  std::ranges::replace(file, '.', '/');
  if (!files_.contains(file)) {
    const auto source = find_file_(fmt::format("code/{}.py", file));
    files_[file] = classes_in(source ? source->text(kLongestSource) : "");
  }
  const auto found = files_[file].find(object.name().substr(dot + 1));
  return found != files_[file].end() ? &found->second : nullptr;
}

std::optional<ModuleParts> ScriptModules::parts_of(const Object& object) {
  const auto* entries = entries_of(object);
  const auto attributes = entries != nullptr && object.state != nullptr
                              ? named_in(pickle_, *object.state)
                              : std::nullopt;
  if (!attributes) {
    return std::nullopt;
  }
  ModuleParts parts{.type_name = object.name()};
  std::map<std::string, const Object*> unlisted(attributes->begin(), attributes->end());
  for (const std::string& name : *entries) {
    const auto attribute = unlisted.extract(name);
    if (!attribute) {
      return std::nullopt;
    }
    parts.entries.emplace_back(name, attribute.mapped());
  }
  for (const auto& attribute : *attributes) {
    if (unlisted.contains(attribute.first)) {
      (entries_of(*attribute.second) != nullptr ? parts.children : parts.others)
          .push_back(attribute);
    }
  }
  return parts;
}

const Object* without_type_tag(const Object& object) {
  if (object.kind != Kind::Call || !object.name().starts_with("torch.jit._pickle.") ||
      object.arguments->items.empty()) {
    return nullptr;
  }
  const Object& content = object.argument(0);
  return content.kind == Kind::List || content.kind == Kind::Dict ? &content : nullptr;
}

}  // namespace ckptdb::formats::torch
