#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ckptdb/ckptdb.hpp"
#include "command_line.hpp"
#include "commands.hpp"
#include "measure.hpp"
#include "progress_bar.hpp"
#include "refs.hpp"
#include "text.hpp"
#include "tree.hpp"

namespace ckptdb::cli {
namespace {

/// Its parent, or if that has been removed the last before it on its branch.
SnapshotId predecessor_of(const Store& store, const SnapshotInfo& info) {
  std::optional<SnapshotId> found;
  for (const SnapshotInfo& other : store.snapshots()) {
    if (other.id == info.parent) {
      return other.id;
    }
    found = other.id < info.id && other.branch == info.branch ? other.id : found;
  }
  if (!found) {
    throw Error(ErrorCode::NotFound,
                fmt::format("no snapshot comes before {}; name two to compare", info.id));
  }
  return *found;
}

/// It is enough that one of the two has a match.
std::set<std::string> names_in_either(const Snapshot& before, const Snapshot& after,
                                      const std::vector<std::string>& globs) {
  std::set<std::string> names;
  for (const Snapshot* snapshot : {&before, &after}) {
    try {
      const auto matches =
          globs.empty() ? snapshot->names() : selected_names(*snapshot, {.include = globs});
      names.insert(matches.begin(), matches.end());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::NotFound || (snapshot == &after && names.empty())) {
        throw;
      }
    }
  }
  return names;
}

class Comparison {
 public:
  Comparison(Snapshot before, Snapshot after, const std::vector<std::string>& globs)
      : before_(std::move(before)), after_(std::move(after)), diff_(after_.diff(before_)) {
    const auto wanted = names_in_either(before_, after_, globs);
    unchanged_ = wanted.size();
    for (auto* names : {&diff_.added, &diff_.removed, &diff_.changed}) {
      std::erase_if(*names, [&](const std::string& name) { return !wanted.contains(name); });
      unchanged_ -= names->size();
    }
    std::uint64_t bytes = 0;
    for (const std::string& name : diff_.changed) {
      if (are_comparable(before_.tensor(name), after_.tensor(name))) {
        changes_[name] = {};
        bytes += size_of(after_.tensor(name));
      }
    }
    ProgressBar bar("comparing");
    const AddProgress add_progress = bar.counter(bytes);
    for (auto& [name, change] : changes_) {
      change = measure_change(before_, after_, name, add_progress);
    }
  }

  [[nodiscard]] Json json() const {
    Json::Array changed;
    for (const std::string& name : diff_.changed) {
      Json entry = changes_.contains(name) ? json_of_change(changes_.at(name))
                                           : Json{{"before", json_of(before_.tensor(name))},
                                                  {"after", json_of(after_.tensor(name))}};
      entry["name"] = name;
      changed.push_back(std::move(entry));
    }
    return {{"from", before_.info().id}, {"to", after_.info().id},   {"changed", changed},
            {"added", diff_.added},      {"removed", diff_.removed}, {"unchanged", unchanged_}};
  }

  void print() const {
    Table table({{"NAME"},
                 {"CHANGED", Table::kRight},
                 {"LARGEST", Table::kRight},
                 {"NORM", Table::kRight},
                 {"RELATIVE", Table::kRight},
                 {""}});
    std::uint64_t spoiled = 0;
    for (const std::string& name : diff_.changed) {
      if (!changes_.contains(name)) {
        table.add({name, "", "", "", "",
                   readable_type(before_.tensor(name)) + " became " +
                       readable_type(after_.tensor(name))});
        continue;
      }
      const Change& change = changes_.at(name);
      spoiled += change.new_nans + change.new_infinities > 0 ? 1U : 0U;
      table.add({name, readable_share(change.changed, change.items),
                 readable_number(change.largest, 3),
                 readable_number(std::sqrt(change.squared_change), 3),
                 readable_number(change.relative(), 3), warning_of(change)});
    }
    for (const std::string& name : diff_.added) {
      table.add({name, "", "", "", "", "added: " + readable_type(after_.tensor(name))});
    }
    for (const std::string& name : diff_.removed) {
      table.add({name, "", "", "", "", "removed"});
    }
    if (diff_.changed.size() + diff_.added.size() + diff_.removed.size() > 0) {
      table.print();
    }
    fmt::print("from snapshot {} to {}: {} changed, {} added, {} removed, {} unchanged{}\n",
               before_.info().id, after_.info().id, counted(diff_.changed.size(), "tensor"),
               diff_.added.size(), diff_.removed.size(), unchanged_,
               spoiled > 0 ? fmt::format("; {} with new NaN or infinity", spoiled) : "");
  }

 private:
  static Json json_of_change(const Change& change) {
    return {
        {"elements", change.items},
        {"elements_changed", change.changed},
        {"share_changed", static_cast<double>(change.changed) / static_cast<double>(change.items)},
        {"largest_change", json_of(change.largest)},
        {"norm_of_change", json_of(std::sqrt(change.squared_change))},
        {"relative_change", json_of(change.relative())},
        {"new_nan", change.new_nans},
        {"new_inf", change.new_infinities}};
  }

  Snapshot before_;
  Snapshot after_;
  SnapshotDiff diff_;
  std::map<std::string, Change> changes_;
  std::uint64_t unchanged_ = 0;
};

}  // namespace

int run_diff(const Arguments& arguments) {
  const auto& refs = arguments.refs;
  if (refs.size() > (arguments.at == kMainBranch ? 2U : 1U)) {
    throw WrongUsage("diff compares two snapshots, and more are named");
  }
  const Store store = arguments.open();
  const Snapshot after = snapshot_at(store, refs.size() == 2 ? refs[1] : arguments.at);
  const Comparison comparison(store.snapshot(refs.empty() ? Ref(predecessor_of(store, after.info()))
                                                          : resolve(store, refs[0])),
                              after, arguments.include);
  arguments.json ? print_json(comparison.json()) : comparison.print();
  return 0;
}

}  // namespace ckptdb::cli
