#include "common/run_record.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "common/nodes.hpp"

namespace ckptdb::formats {
namespace {

constexpr std::string_view kRecordKey = "checkpointer";

bool is_included(const std::string& name, const std::vector<std::string>& globs) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return glob == name ||
           ::fnmatch(glob.c_str(), name.c_str(), FNM_NOESCAPE | FNM_LEADING_DIR) == 0;
  });
}

}  // namespace

std::optional<Value> recorded(const ExportView& snapshot, std::string_view key) {
  try {
    return snapshot.tree({.root = child_name(kRecordKey, key)});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::NotFound) {
      throw;
    }
    return std::nullopt;
  }
}

std::vector<std::string> recorded_names(const ExportView& snapshot, std::string_view key) {
  const Value entry = recorded(snapshot, key).value_or(Value());
  std::vector<std::string> names;
  for (const Child& child : children_in(entry)) {
    if (const auto* name = child.value->get_if<std::string>()) {
      names.push_back(*name);
    }
  }
  return names;
}

void check_equal_on_all_ranks(const ExportView& snapshot, const ExportOptions& options) {
  std::vector<std::string> names = recorded_names(snapshot, "unequal");
  if (names.empty()) {
    return;
  }
  const std::string root =
      options.root.value_or(subtree(snapshot, kModelKey) ? std::string(kModelKey) : "");
  std::erase_if(names, [&](const std::string& name) {
    const bool is_under_root = root.empty() || (name + "/").starts_with(root + "/");
    const std::size_t below = root.empty() ? 0 : std::min(root.size() + 1, name.size());
    return !is_under_root || (!options.include.empty() && !is_included(name, options.include) &&
                              !is_included(name.substr(below), options.include));
  });
  if (!names.empty()) {
    unsupported("{} differed between the ranks; to export one rank's, give the root {}",
                quote_some(names), quote(child_name(child_name(kRecordKey, "ranks/RANK"), root)));
  }
}

}  // namespace ckptdb::formats
