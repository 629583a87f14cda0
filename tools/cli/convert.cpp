// import and export

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ckptdb/formats.hpp"
#include "ckptdb/internal/quote.hpp"
#include "command_line.hpp"
#include "commands.hpp"
#include "json.hpp"
#include "progress_bar.hpp"
#include "refs.hpp"
#include "text.hpp"

namespace ckptdb::cli {
namespace {

/// The bar exists only from the first report on, so that a signal stops a download at once.
ImportOptions import_options(const Arguments& arguments, std::optional<ProgressBar>& bar) {
  return {.format = arguments.format,
          .save = {.step = arguments.step,
                   .tag = arguments.tag,
                   .branch = arguments.branch.value_or(std::string(kMainBranch)),
                   .progress =
                       [&bar](std::uint64_t done, std::uint64_t total) {
                         (bar ? *bar : bar.emplace("importing")).callback()(done, total);
                       }},
          .on_skip =
              [](const std::filesystem::path& file, std::string_view reason) {
                fmt::print(stderr, "left out {}: {}\n", quote(file.native()), reason);
              },
          .variant = arguments.variant,
          .download = arguments.clients.download};
}

SnapshotInfo import_with_progress(const Arguments& arguments) {
  std::optional<ProgressBar> bar;
  return import_file(arguments.file, arguments.store, import_options(arguments, bar),
                     arguments.opening());
}

std::vector<ImportedCheckpoint> import_all_with_progress(const Arguments& arguments) {
  std::optional<ProgressBar> bar;
  std::size_t done = 0;
  const auto tell = [&](const ImportedCheckpoint& each, std::size_t count) {
    if (bar) {
      bar->callback()(0, 0);  // Answers a signal that came after the last report.
    }
    bar.reset();
    const SnapshotInfo& info = each.snapshot;
    std::FILE* stream = arguments.json ? stderr : stdout;
    fmt::print(stream, "[{}/{}] {}: {} snapshot {} on {}{}{}\n", ++done, count,
               printable(each.source.filename().native()),
               each.is_new ? "imported as" : "is already", info.id, printable(info.branch),
               info.step ? fmt::format(", step {}", *info.step) : "",
               each.is_new ? "; wrote " + readable_size(info.bytes_written) : "");
    (void)std::fflush(stream);
  };
  return import_all(arguments.file, arguments.store, import_options(arguments, bar),
                    arguments.opening(), tell);
}

int run_import_all(const Arguments& arguments) {
  const std::vector<ImportedCheckpoint> imported = import_all_with_progress(arguments);
  std::uint64_t source_bytes = 0;
  std::uint64_t stored_bytes = 0;
  Json::Array snapshots;
  for (const ImportedCheckpoint& each : imported) {
    source_bytes += each.source_bytes;
    stored_bytes += each.snapshot.bytes_written;
    Json& entry = snapshots.emplace_back(json_of(each.snapshot));
    entry["source"] = each.source.native();
    entry["is_new"] = each.is_new;
  }
  const std::uint64_t saved = source_bytes - std::min(source_bytes, stored_bytes);
  if (arguments.json) {
    print_json({{"snapshots", snapshots},
                {"source_bytes", source_bytes},
                {"bytes_written", stored_bytes},
                {"bytes_saved", saved}});
    return 0;
  }
  fmt::print(
      "{} of {} took {} in the store: {}\nthe source is unchanged; ckptdb compact may save more\n",
      counted(imported.size(), "checkpoint"), readable_size(source_bytes),
      readable_size(stored_bytes),
      saved > 0
          ? fmt::format("saved {} ({})", readable_size(saved), readable_share(saved, source_bytes))
          : "saved nothing");
  return 0;
}

bool names_standard_output(const std::string& file) {
  struct stat named {};
  struct stat output {};
  // The null device can be both, and what is printed there is lost anyway.
  return file == "-" ||
         (::stat(file.c_str(), &named) == 0 && ::fstat(STDOUT_FILENO, &output) == 0 &&
          named.st_dev == output.st_dev && named.st_ino == output.st_ino && file != "/dev/null");
}

std::string export_with_progress(const Snapshot& snapshot, const Arguments& arguments,
                                 Json::Object& changes) {
  ProgressBar bar("exporting");
  ExportOptions options{.format = arguments.format,
                        .root = arguments.root,
                        .include = arguments.include,
                        .progress = bar.callback(),
                        .dtype = arguments.dtype,
                        .on_change = [&](std::string_view name, std::string_view change) {
                          changes[std::string(name)] = change;
                        }};
  options.shard_bytes = arguments.shard_bytes.value_or(options.shard_bytes);
  return export_file(snapshot, arguments.file, options);
}

}  // namespace

int run_import(const Arguments& arguments) {
  if (arguments.all) {
    return run_import_all(arguments);
  }
  const SnapshotInfo info = import_with_progress(arguments);
  if (arguments.json) {
    print_json(json_of(info));
  } else {
    fmt::print("imported as snapshot {} on {}; wrote {}\n", info.id, printable(info.branch),
               readable_size(info.bytes_written));
  }
  return 0;
}

int run_export(const Arguments& arguments) {
  const bool is_standard_output = names_standard_output(arguments.file);
  if (is_standard_output && (arguments.json || ::isatty(STDOUT_FILENO) != 0)) {
    throw WrongUsage("an export to standard output needs a pipe or a file there, and no --json");
  }
  const Snapshot snapshot = snapshot_at(arguments.open(), arguments.at);
  Json::Object changes;
  const std::string format = export_with_progress(snapshot, arguments, changes);
  for (const auto& [name, change] : changes) {
    fmt::print(stderr, "wrote {}, {}\n", name.empty() ? "the state" : quote(name),
               printable(std::get<std::string>(change.value)));
  }
  if (is_standard_output) {
    return 0;
  }
  if (arguments.json) {
    print_json({{"snapshot", snapshot.info().id},
                {"destination", arguments.file},
                {"format", format},
                {"changed", changes}});
  } else {
    fmt::print("exported snapshot {} to {}, as {}\n", snapshot.info().id, printable(arguments.file),
               format);
  }
  return 0;
}

}  // namespace ckptdb::cli
