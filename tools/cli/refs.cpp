// tag, branch and annotate

#include "refs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ckptdb/internal/parse_number.hpp"
#include "ckptdb/internal/quote.hpp"
#include "commands.hpp"
#include "json.hpp"
#include "text.hpp"

namespace ckptdb::cli {
namespace {

bool is_a_name(const Store& store, const std::string& ref) {
  const auto has_tag = [&](const SnapshotInfo& info) {
    return std::ranges::count(info.tags, ref) > 0;
  };
  return store.branches().contains(ref) || std::ranges::any_of(store.snapshots(), has_tag);
}

/// Digits that are too many for an integer stay text, since a float would round them.
Property property_from(const std::string& text) {
  if (text.size() >= 2 && text.front() == '"' && text.back() == '"') {
    return text.substr(1, text.size() - 2);
  }
  if (text == "true" || text == "false" || text == "True" || text == "False") {
    return text.ends_with("rue");
  }
  const std::string_view number = std::string_view(text).substr(text.starts_with('+') ? 1 : 0);
  if (const auto integer = parse_number<std::int64_t>(number)) {
    return *integer;
  }
  const auto real = parse_number<double>(number);
  return real && number.find_first_not_of("-0123456789") != std::string_view::npos ? Property(*real)
                                                                                   : text;
}

void list_branches(const Store& store, bool as_json) {
  Json::Object heads;
  Table table({{"BRANCH"}, {"HEAD", Table::kRight}, {"STEP", Table::kRight}, {"TIME"}});
  const std::vector<SnapshotInfo> snapshots = store.snapshots();
  for (const auto& [name, id] : store.branches()) {
    const auto head = std::ranges::find(snapshots, id, &SnapshotInfo::id);
    const bool is_listed = head != snapshots.end();  // A save may have come between the two calls.
    heads[name] = id;
    table.add({name, std::to_string(id), is_listed ? or_dash(head->step) : "-",
               is_listed ? readable_time(*head) : "-"});
  }
  as_json ? print_json(heads) : table.print();
}

}  // namespace

Ref resolve(const Store& store, const std::string& ref) {
  constexpr std::string_view kStep = "step:";
  constexpr std::string_view kBest = "best:";
  if ((!ref.starts_with(kStep) && !ref.starts_with(kBest)) || is_a_name(store, ref)) {
    return ref;
  }
  if (ref.starts_with(kStep)) {
    if (const auto step = parse_number<std::int64_t>(ref.substr(kStep.size()))) {
      return store.find({.step = step});
    }
  } else if (const std::size_t last = ref.rfind(':');
             last > kBest.size() && (ref.ends_with(":min") || ref.ends_with(":max"))) {
    return store.find({.best = ref.substr(kBest.size(), last - kBest.size()),
                       .goal = ref.ends_with(":min") ? Goal::Min : Goal::Max});
  }
  throw WrongUsage(
      fmt::format("{} is neither step:N nor best:NAME:min or best:NAME:max", quote(ref)));
}

int run_tag(const Arguments& arguments) {
  const Store store = arguments.open(Mode::Append);
  if (arguments.remove) {
    store.untag(arguments.name);
  } else {
    store.tag(arguments.name, resolve(store, arguments.at));
  }
  if (arguments.json) {
    print_json(
        {{"tag", arguments.name},
         {"snapshot", arguments.remove ? Json() : Json(store.snapshot(arguments.name).info().id)}});
  }
  return 0;
}

int run_branch(const Arguments& arguments) {
  if (!arguments.branch) {
    list_branches(arguments.open(), arguments.json);
    return 0;
  }
  const std::string& name = *arguments.branch;
  const Store store = arguments.open(Mode::Append);
  if (arguments.remove) {
    store.delete_branch(name);
  } else {
    store.branch(name, resolve(store, arguments.at), arguments.force);
  }
  if (arguments.json) {
    print_json({{"branch", name},
                {"snapshot", arguments.remove ? Json() : Json(store.snapshot(name).info().id)}});
  }
  return 0;
}

int run_annotate(const Arguments& arguments) {
  Properties properties;
  for (const std::string& assignment : arguments.assignments) {
    const std::size_t equals = assignment.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw WrongUsage(fmt::format("{} is not of the form NAME=VALUE", quote(assignment)));
    }
    if (!is_utf8(assignment)) {
      throw WrongUsage(fmt::format("{} is not UTF-8", quote(assignment)));
    }
    properties[assignment.substr(0, equals)] = property_from(assignment.substr(equals + 1));
  }
  const Store store = arguments.open(Mode::Append);
  const SnapshotId id = snapshot_at(store, arguments.at).info().id;
  store.annotate(id, properties);
  if (arguments.json) {
    print_json(json_of(store.snapshot(id).info()));
  }
  return 0;
}

}  // namespace ckptdb::cli
