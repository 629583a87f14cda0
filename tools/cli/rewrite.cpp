// compact and copy

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "ckptdb/ckptdb.hpp"
#include "ckptdb/internal/local_path.hpp"
#include "ckptdb/internal/quote.hpp"
#include "commands.hpp"
#include "json.hpp"
#include "progress_bar.hpp"
#include "refs.hpp"
#include "text.hpp"

namespace ckptdb::cli {
namespace {

CompactReport compact_with_progress(const Arguments& arguments) {
  CompactOptions options = arguments.compact;
  ProgressBar bar(options.dry_run ? "estimating" : "compacting");
  options.progress = bar.callback();
  return arguments.open(options.dry_run ? Mode::Read : Mode::Append, bar.while_waiting())
      .compact(options);
}

void print_report(const CompactReport& report, const Arguments& arguments) {
  const CompactOptions& options = arguments.compact;
  const std::string before = readable_size(report.bytes_before);
  const std::uint64_t needed = report.bytes_after - report.bytes_held;
  if (report.rewritten.empty() && report.bytes_after >= report.bytes_before) {
    fmt::print("nothing to do: the store takes {}\n", before);
  } else {
    fmt::print("{} from {} to {}{} ({})\n",
               options.dry_run ? "the store would go"
                               : fmt::format("rewrote {}; the store went",
                                             counted(report.rewritten.size(), "snapshot")),
               before, options.dry_run ? "about " : "", readable_size(needed),
               readable_share(needed, report.bytes_before));
  }
  if (!options.drop.empty()) {
    fmt::print("{} {} in all\n", options.dry_run ? "would drop" : "dropped",
               counted(report.tensors_dropped, "tensor"));
  }
  if (!report.damaged.empty()) {
    fmt::print("found damage in {}, which the estimate takes as unchanged: {}; run ckptdb verify\n",
               counted(report.damaged.size(), "snapshot"), fmt::join(report.damaged, ", "));
  }
  if (report.bytes_held > 0 && is_url(arguments.store)) {
    fmt::print("{} stays for readers; a prune frees it after a day, or now with --grace 0\n",
               readable_size(report.bytes_held));
  } else if (report.bytes_held > 0) {
    fmt::print("{} stays for open readers and running saves; a later save or compaction frees it\n",
               readable_size(report.bytes_held));
  }
}

/// It is no error, since an earlier run may have dropped all that there was.
void warn_of_idle_globs(const Arguments& arguments) {
  const Store store = arguments.open();
  const auto heads = store.branches();
  for (const std::string& glob : arguments.compact.drop) {
    std::string warning;
    const bool matches = std::ranges::any_of(heads, [&](const auto& head) {
      try {
        (void)store.snapshot(head.first).tree({.include = {glob}});
        return true;
      } catch (const Error& error) {
        warning = error.what();
        return false;
      }
    });
    if (!matches && !warning.empty()) {
      fmt::print(stderr, "warning: in the head, {}\n", warning);
    }
  }
}

/// Each branch, and each tag as "tag:NAME".
std::map<std::string, SnapshotId> refs_of(const Store& store) {
  auto refs = store.branches();
  for (const SnapshotInfo& info : store.snapshots()) {
    for (const std::string& tag : info.tags) {
      refs["tag:" + tag] = info.id;
    }
  }
  return refs;
}

struct CopyOutcome {
  std::vector<CopiedSnapshot> snapshots;
  std::map<std::string, SnapshotId> refs_before;
  std::map<std::string, SnapshotId> refs_after;
};

CopyOutcome copy_with_progress(const Arguments& arguments) {
  ProgressBar bar("copying");
  const Store source = arguments.open();
  CopyOptions options{.branch = arguments.branch, .progress = bar.callback()};
  for (const auto* refs : {&arguments.refs, &arguments.more_refs}) {
    for (const std::string& ref : *refs) {
      options.refs.push_back(resolve(source, ref));
      (void)source.snapshot(options.refs.back());  // So that a mistyped one creates no store.
    }
  }
  const Store destination =
      Store::open(arguments.file, arguments.opening(Mode::Append, bar.while_waiting()));
  auto refs_before = refs_of(destination);
  auto snapshots = source.copy_to(destination, options);
  return {std::move(snapshots), std::move(refs_before), refs_of(destination)};
}

}  // namespace

int run_compact(const Arguments& arguments) {
  warn_of_idle_globs(arguments);
  const CompactReport report = compact_with_progress(arguments);
  if (arguments.json) {
    print_json({{"bytes_before", report.bytes_before},
                {"bytes_after", report.bytes_after},
                {"bytes_held", report.bytes_held},
                {"rewritten", report.rewritten},
                {"tensors_dropped", report.tensors_dropped},
                {"damaged", report.damaged},
                {"dry_run", arguments.compact.dry_run}});
  } else {
    print_report(report, arguments);
  }
  return 0;
}

int run_copy(const Arguments& arguments) {
  const auto [copied, refs_before, refs_after] = copy_with_progress(arguments);
  Json::Array snapshots;
  Table table({{"FROM", Table::kRight}, {"TO", Table::kRight}, {"WRITTEN", Table::kRight}});
  std::uint64_t bytes = 0;
  std::uint64_t count = 0;
  std::uint64_t removed = 0;
  for (const auto& [from, to, written] : copied) {
    snapshots.push_back({{"source", from},
                         {"destination", to != 0 ? Json(to) : Json()},
                         {"bytes_written", written}});
    removed += to == 0 ? 1U : 0U;
    if (written > 0) {
      table.add({std::to_string(from), std::to_string(to), readable_size(written)});
      bytes += written;
      ++count;
    }
  }
  Json::Object moved;
  std::string moves;
  for (const auto& [name, id] : refs_after) {
    if (const auto was = refs_before.find(name); was == refs_before.end() || was->second != id) {
      moved[name] = id;
      moves +=
          fmt::format("{} is now at {}{}\n", printable(name), id,
                      was == refs_before.end() ? "" : fmt::format(", and was at {}", was->second));
    }
  }
  if (arguments.json) {
    print_json({{"snapshots", snapshots}, {"refs_moved", moved}, {"bytes_written", bytes}});
    return 0;
  }
  if (count > 0) {
    table.print();
  }
  const std::uint64_t had = copied.size() - count - removed;
  fmt::print("{}copied {} and wrote {}{}{}\n", moves, counted(count, "snapshot"),
             readable_size(bytes),
             had > 0 ? fmt::format("; the destination had {} already", had) : "",
             removed > 0 ? fmt::format("; left out {} that it has removed since", removed) : "");
  return 0;
}

}  // namespace ckptdb::cli
