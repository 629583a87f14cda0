// Turns a run's folder of checkpoints into one history. Each snapshot records the source that it
// came from, and that record is all that a later call needs in order to go on.

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>

#include "archive/checksums.hpp"
#include "ckptdb/internal/local_path.hpp"
#include "common/blob.hpp"
#include "common/nodes.hpp"
#include "import.hpp"
#include "registry.hpp"
#include "run_folder.hpp"

namespace ckptdb::formats {
namespace {

namespace fs = std::filesystem;

/// The name of the source, and a stamp that changes with the sizes and times of its files.
constexpr std::string_view kSourceProperty = "ckptdb.source";
constexpr std::string_view kSourceBytesProperty = "ckptdb.source_bytes";

std::optional<Store> open_if_there(const Path& store, OpenOptions open) {
  try {
    open.mode = Mode::Read;
    return Store::open(store, open);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::NotFound && error.system_error() != ENOENT) {
      throw;
    }
    return std::nullopt;
  }
}

class RunImporter {
 public:
  RunImporter(Path folder, const Path& store, const ImportOptions& options, OpenOptions open)
      : folder_(std::move(folder)),
        store_path_(store),
        options_(options),
        open_(std::move(open)),
        reading_(read_options_for(store, options)) {
    open_.mode = Mode::Append;
  }

  std::vector<ImportedCheckpoint> run(const OnImported& on_imported) {
    std::vector<Job> jobs;
    const std::vector<RunCheckpoint> checkpoints = checkpoints_of_run(folder_, reading_);
    for (const RunCheckpoint& checkpoint : checkpoints) {
      sources_.insert(fs::weakly_canonical(checkpoint.source));
    }
    jobs.reserve(checkpoints.size());
    for (const RunCheckpoint& checkpoint : checkpoints) {
      jobs.push_back({checkpoint, identity_of(checkpoint), branch_for(checkpoint)});
    }
    if (const auto store = open_if_there(store_path_, open_)) {
      match_with_history(*store, jobs);
    }
    std::vector<ImportedCheckpoint> done;
    for (const Job& job : jobs) {
      const SnapshotInfo info = job.earlier ? *job.earlier : import_one(job);
      const auto* bytes = property_in<std::int64_t>(info.properties, kSourceBytesProperty);
      done.push_back({job.checkpoint.source, info,
                      bytes != nullptr ? static_cast<std::uint64_t>(*bytes) : 0, !job.earlier});
      if (on_imported) {
        on_imported(done.back(), jobs.size());
      }
    }
    return done;
  }

 private:
  struct Job {
    RunCheckpoint checkpoint;
    std::string identity;
    std::string branch;
    std::optional<SnapshotInfo> earlier{};
  };

  /// A source that is the run's folder itself has the other sources among its files.
  [[nodiscard]] bool is_of_another(const Path& file, const Path& source) const {
    return source == folder_ && file != folder_ &&
           sources_.contains(
               fs::weakly_canonical(folder_ / *file.lexically_relative(folder_).begin()));
  }

  [[nodiscard]] std::vector<Path> own_files_of(const Path& source) const {
    std::vector<Path> files = files_of_source(source);
    std::erase_if(files, [&](const Path& file) { return is_of_another(file, source); });
    return files;
  }

  [[nodiscard]] std::string identity_of(const RunCheckpoint& checkpoint) const {
    Crc32c stamp;
    for (const Path& file : own_files_of(checkpoint.source)) {
      stamp.add(bytes_in(file.lexically_relative(folder_).native()))
          .add_fixed(fs::file_size(file))
          .add_fixed(fs::last_write_time(file).time_since_epoch().count());
    }
    return fmt::format("{}@{:08x}", printable(checkpoint.name), stamp.value());
  }

  [[nodiscard]] std::string branch_for(const RunCheckpoint& checkpoint) const {
    const std::string& branch = options_.save.branch;
    if (checkpoint.step) {
      return branch;
    }
    const bool needs_prefix = branch != kMainBranch || checkpoint.name == kMainBranch ||
                              checkpoint.name.find_first_not_of("0123456789") == std::string::npos;
    return (needs_prefix ? branch + "-" : "") + printable(checkpoint.name);
  }

  /// A step that the branch is past can no longer take its place in the order. The head's own
  /// source may have changed, since a live run may have been writing it, and is then imported
  /// again.
  void match_with_history(const Store& store, std::vector<Job>& jobs) const {
    std::map<std::pair<std::string, std::string>, SnapshotInfo> imported;
    for (const SnapshotInfo& info : store.snapshots()) {
      if (const auto* identity = property_in<std::string>(info.properties, kSourceProperty)) {
        imported.try_emplace({info.branch, *identity}, info);
      }
    }
    std::optional<std::int64_t> last_imported;
    for (Job& job : jobs) {
      if (const auto found = imported.find({job.branch, job.identity}); found != imported.end()) {
        job.earlier = found->second;
        last_imported = std::max(last_imported, job.checkpoint.step);
      }
    }
    const std::string& branch = options_.save.branch;
    const SnapshotInfo latest =
        store.branches().contains(branch) ? store.snapshot(branch).info() : SnapshotInfo();
    const std::optional<std::int64_t> head = latest.step;
    const auto* head_source = property_in<std::string>(latest.properties, kSourceProperty);
    std::erase_if(jobs, [&](const Job& job) {
      const bool is_head_again = job.checkpoint.step == head && head_source != nullptr &&
                                 head_source->starts_with(printable(job.checkpoint.name) + "@");
      if (job.earlier || !job.checkpoint.step || job.checkpoint.step > head || is_head_again) {
        return false;
      }
      if (job.checkpoint.step > last_imported) {
        refuse(ErrorCode::Conflict, job.checkpoint.source,
               "is of step {}, and the branch {} is at step {} from other files, or from these "
               "before they changed; choose another branch with --branch",
               *job.checkpoint.step, quote(branch), *head);
      }
      reading_.on_skip(
          job.checkpoint.source,
          "a later step has been imported already; to add it, name it and give --branch");
      return true;
    });
  }

  SnapshotInfo import_one(const Job& job) {
    const Path& source = job.checkpoint.source;
    std::set<Path> left_out;
    ImportOptions options = options_;
    if (source == folder_) {
      options.format.reset();  // The run's last model need not be in its checkpoints' format.
    }
    options.on_skip = [&](const Path& file, std::string_view reason) {
      left_out.insert(file);
      if (!is_of_another(file, source)) {
        reading_.on_skip(file, reason);
      }
    };
    Checkpoint checkpoint = read_source(source, store_path_, options);
    std::erase_if(checkpoint.attachments,
                  [&](const auto& each) { return is_of_another(source / each.first, source); });
    std::uint64_t bytes = 0;
    for (const Path& file : own_files_of(source)) {
      bytes += left_out.contains(file) || left_out.contains(file.parent_path())
                   ? 0
                   : fs::file_size(file);
    }
    if (!store_) {
      store_ = Store::open(store_path_, open_);
    }
    options.save.step = job.checkpoint.step;
    options.save.branch = job.branch;
    options.save.properties.emplace(kSourceProperty, job.identity);
    options.save.properties.emplace(kSourceBytesProperty, static_cast<std::int64_t>(bytes));
    if (!job.checkpoint.step && store_->branches().contains(options_.save.branch)) {
      options.save.parent = options_.save.branch;
    }
    return save_checkpoint(*store_, source, std::move(checkpoint), options);
  }

  Path folder_;
  const Path& store_path_;
  const ImportOptions& options_;
  OpenOptions open_;
  ReadOptions reading_;
  std::set<Path> sources_;  ///< With no links in them.
  std::optional<Store> store_;
};

}  // namespace
}  // namespace ckptdb::formats

std::vector<ckptdb::ImportedCheckpoint> ckptdb::import_all(const std::filesystem::path& folder,
                                                           const std::filesystem::path& store,
                                                           const ImportOptions& options,
                                                           OpenOptions open,
                                                           const OnImported& on_imported) {
  if (options.save.step || options.save.tag || options.save.parent) {
    throw Error(ErrorCode::InvalidArgument,
                "a step, a tag or a parent is for one checkpoint, and not for all of a run's");
  }
  return formats::with_storage_errors("read", [&] {
    return formats::RunImporter(formats::without_last_slash(local_path(folder)), store, options,
                                std::move(open))
        .run(on_imported);
  });
}
