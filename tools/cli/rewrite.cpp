// compact and copy

#include <fmt/format.h>

#include "ckptdb/ckptdb.hpp"
#include "commands.hpp"
#include "json.hpp"
#include "progress_bar.hpp"
#include "text.hpp"

namespace ckptdb::cli {
namespace {

CompactReport compact_with_progress(const Arguments& arguments) {
  CompactOptions options = arguments.compact;
  ProgressBar bar(options.dry_run ? "estimating" : "compacting");
  options.progress = bar.callback();
  return open_existing(arguments.store, {.mode = options.dry_run ? Mode::Read : Mode::Append,
                                         .threads = arguments.threads,
                                         .while_waiting = bar.while_waiting()})
      .compact(options);
}

void print_report(const CompactReport& report, const CompactOptions& options) {
  const std::string before = readable_size(report.bytes_before);
  const std::uint64_t needed = report.bytes_after - report.bytes_held;
  if (report.rewritten.empty() && report.bytes_after >= report.bytes_before) {
    fmt::print("nothing to do: the store takes {}\n", before);
  } else {
    fmt::print("{} {}: {} to {}{} ({})\n", options.dry_run ? "would rewrite" : "rewrote",
               counted(report.rewritten.size(), "snapshot"), before,
               options.dry_run ? "about " : "", readable_size(needed),
               readable_share(needed, report.bytes_before));
  }
  if (!options.drop.empty()) {
    fmt::print("{} {} in all\n", options.dry_run ? "would drop" : "dropped",
               counted(report.tensors_dropped, "tensor"));
  }
  if (report.bytes_held > 0) {
    fmt::print("{} stays for open readers and running saves; a later save or compaction frees it\n",
               readable_size(report.bytes_held));
  }
}

std::vector<CopiedSnapshot> copy_with_progress(const Arguments& arguments) {
  ProgressBar bar("copying");
  const Store source = Store::open(arguments.store);
  CopyOptions options{.branch = arguments.branch, .progress = bar.callback()};
  for (const auto* refs : {&arguments.refs, &arguments.more_refs}) {
    for (const std::string& ref : *refs) {
      (void)source.snapshot(ref);  // So that a mistyped one creates no store.
      options.refs.emplace_back(ref);
    }
  }
  const Store destination = Store::open(
      arguments.file,
      {.mode = Mode::Append, .threads = arguments.threads, .while_waiting = bar.while_waiting()});
  return source.copy_to(destination, options);
}

}  // namespace

int run_compact(const Arguments& arguments) {
  const CompactReport report = compact_with_progress(arguments);
  if (arguments.json) {
    print_json({{"bytes_before", report.bytes_before},
                {"bytes_after", report.bytes_after},
                {"bytes_held", report.bytes_held},
                {"rewritten", report.rewritten},
                {"tensors_dropped", report.tensors_dropped},
                {"dry_run", arguments.compact.dry_run}});
  } else {
    print_report(report, arguments.compact);
  }
  return 0;
}

int run_copy(const Arguments& arguments) {
  const auto copied = copy_with_progress(arguments);
  const Store destination = Store::open(arguments.file);
  const auto heads = destination.branches();
  std::map<SnapshotId, SnapshotInfo> infos;
  for (SnapshotInfo& info : destination.snapshots()) {
    infos[info.id] = std::move(info);
  }
  Json snapshots = Json::array();
  Table table(
      {{"FROM", Table::kRight}, {"TO", Table::kRight}, {"WRITTEN", Table::kRight}, {"REFS"}});
  std::uint64_t bytes = 0;
  std::uint64_t count = 0;
  for (const auto& [from, to, written] : copied) {
    snapshots.push_back({{"source", from}, {"destination", to}, {"bytes_written", written}});
    if (written > 0) {
      table.add({std::to_string(from), std::to_string(to), readable_size(written),
                 readable_refs(infos[to], heads)});
      bytes += written;
      ++count;
    }
  }
  if (arguments.json) {
    print_json({{"snapshots", snapshots}, {"bytes_written", bytes}});
    return 0;
  }
  if (count > 0) {
    table.print();
  }
  fmt::print("copied {} and wrote {}{}\n", counted(count, "snapshot"), readable_size(bytes),
             count < copied.size()
                 ? fmt::format("; the destination had {} already", copied.size() - count)
                 : "");
  return 0;
}

}  // namespace ckptdb::cli
