// prune, delete and repair

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ckptdb/ckptdb.hpp"
#include "commands.hpp"
#include "json.hpp"
#include "progress_bar.hpp"
#include "text.hpp"

namespace ckptdb::cli {

int run_prune(const Arguments& arguments) {
  PruneOptions options = arguments.prune;
  options.branch = arguments.branch;
  const auto ids = arguments.open(options.dry_run ? Mode::Read : Mode::Append).prune(options);
  if (arguments.json) {
    print_json({{"removed", ids}, {"dry_run", options.dry_run}});
  } else {
    fmt::print("{} {}{}{}\n", options.dry_run ? "would remove" : "removed",
               counted(ids.size(), "snapshot"), ids.empty() ? "" : ": ", fmt::join(ids, ", "));
  }
  return 0;
}

int run_delete(const Arguments& arguments) {
  arguments.open(Mode::Append).delete_snapshot(arguments.name);
  if (arguments.json) {
    // Only an id can have been deleted, since a name would still point to it.
    print_json({{"removed", std::vector{std::stoull(arguments.name)}}});
  }
  return 0;
}

int run_repair(const Arguments& arguments) {
  std::vector<std::string> done;
  const std::vector<std::string> notes = [&] {
    ProgressBar bar("checking");
    return repair(arguments.store, arguments.opening(),
                  {[&](const std::string& change) { done.push_back(change); }, bar.callback()});
  }();
  const std::size_t snapshots = arguments.open().snapshots().size();
  if (arguments.json) {
    print_json({{"done", done}, {"notes", notes}, {"snapshots", snapshots}});
    return 0;
  }
  for (const auto& lines : {done, notes}) {
    for (const std::string& line : lines) {
      fmt::print("{}\n", line);
    }
  }
  fmt::print("{}: the store has {}\n",
             !notes.empty() ? "not all could be repaired"
             : done.empty() ? "nothing needed repair"
                            : "repaired",
             counted(snapshots, "snapshot"));
  return 0;
}

}  // namespace ckptdb::cli
