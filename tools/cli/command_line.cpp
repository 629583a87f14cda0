#include "command_line.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>

#include "ckptdb/error.hpp"
#include "ckptdb/formats.hpp"
#include "ckptdb/internal/name_suggester.hpp"
#include "ckptdb/internal/quote.hpp"
#include "commands.hpp"
#include "option_types.hpp"
#include "progress_bar.hpp"

namespace ckptdb::cli {
namespace {

class CommandLine {
 public:
  explicit CommandLine(Clients clients) {
    arguments_.clients = std::move(clients);
    app_.set_version_flag("--version", "ckptdb " CKPTDB_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer("To push to a bucket, or pull from one, see: ckptdb-remote --help");
    declare_import();
    declare_export();
    declare_log();
    declare_ls();
    declare_show();
    declare_diff();
    declare_du();
    declare_report();
    declare_tag();
    declare_branch();
    declare_annotate();
    declare_prune();
    declare_delete();
    declare_compact();
    declare_copy();
    declare_verify();
    declare_repair();
  }

  int run(std::span<const char* const> words) {
    if (words.size() > 1 && words[1][0] != '-') {
      refuse_unless_a_command(words[1]);
    }
    try {
      app_.parse(static_cast<int>(words.size()), words.data());
    } catch (const CLI::Success& success) {
      return app_.exit(success);
    } catch (const CLI::ParseError& error) {
      throw WrongUsage(printable(error.what()));
    }
    if (chosen_ == nullptr) {
      fmt::print(stderr, "{}", app_.help());
      return kWrongUsage;
    }
    return chosen_(arguments_);
  }

 private:
  using Run = int (*)(const Arguments&);

  void refuse_unless_a_command(std::string_view word) {
    NameSuggester suggester(word);
    for (const CLI::App* each : app_.get_subcommands(std::function<bool(CLI::App*)>())) {
      if (each->get_name() == word) {
        return;
      }
      suggester.consider(each->get_name());
    }
    const bool is_remote = word == "push" || word == "pull";
    throw WrongUsage(fmt::format("there is no command {}{}", quote(word),
                                 is_remote ? fmt::format("; did you mean 'ckptdb-remote {}'?", word)
                                           : suggester.suggestion()));
  }

  CLI::App& command(const char* name, const char* summary, const std::string& examples,
                    Run action) {
    CLI::App& app = *app_.add_subcommand(name, summary);
    app.footer("Examples:\n" + examples)->callback([this, action] { chosen_ = action; });
    app.add_flag("--json", arguments_.json, "Print JSON");
    return app;
  }

  void add_store(CLI::App& to) {
    to.add_option("STORE", arguments_.store, "The store's folder")->required();
  }
  CLI::Option* add_at(CLI::App& to) {
    return to
        .add_option("--at", arguments_.at,
                    "A snapshot id, a tag, a branch, step:N or best:NAME:min|max (default: main)")
        ->type_name("REF");
  }
  void add_threads(CLI::App& to) {
    to.add_option("--threads", arguments_.threads, "Threads to use (default: one for each core)")
        ->transform(decimal())
        ->check(CLI::Range(1, 4096));
  }
  static void add_globs(CLI::App& to, const char* name, std::vector<std::string>& globs,
                        const std::string& summary) {
    to.add_option(name, globs, summary + "; may be repeated")
        ->type_name("GLOB")
        ->allow_extra_args(false);
  }

  void add_format(CLI::App& to) {
    CLI::Option* option =
        to.add_option("--format", arguments_.format, "The format, if the path does not tell it");
    // A build without converters knows no format, and says so itself whichever is asked for.
    if (!format_names().empty()) {
      option->check(CLI::IsMember(format_names()));
    }
  }

  void declare_import() {
    CLI::App& app = command("import", "Add another system's checkpoint to a store",
                            "  ckptdb import model.safetensors run\n"
                            "  ckptdb import ./gpt2 run --tag base\n"
                            "  ckptdb import last.pt run --step 9000\n"
                            "  ckptdb import hf://openai-community/gpt2 run\n"
                            "  ckptdb import outputs run --all",
                            run_import);
    app.add_option("SOURCE", arguments_.file,
                   "A file, a folder, a prefix of files, or hf://OWNER/MODEL")
        ->required();
    add_store(app);
    add_format(app);
    app.add_option("--branch", arguments_.branch, "The branch to commit to (default: main)");
    app.add_option("--tag", arguments_.tag, "A tag for the new snapshot");
    app.add_option("--step", arguments_.step, "Its training step")->transform(decimal());
    app.add_option("--variant", arguments_.variant,
                   "Which weights of a Hugging Face folder, such as fp16");
    app.add_flag("--all", arguments_.all,
                 "Every checkpoint in a run's folder, in the order of their steps")
        ->excludes("--tag", "--step");
    add_threads(app);
  }

  void declare_export() {
    CLI::App& app = command("export", "Write a snapshot in another system's format",
                            "  ckptdb export run ./tuned-gpt2\n"
                            "  ckptdb export run best.safetensors --at best\n"
                            "  ckptdb export run last.pt --at step:9000\n"
                            "  ckptdb export run ./small --dtype bfloat16\n"
                            "  ckptdb export run optimizer.dat --root optimizer",
                            run_export);
    add_store(app);
    app.add_option("DEST", arguments_.file,
                   "A file, a prefix of files, a new folder, a FIFO, or - for standard output")
        ->required();
    add_at(app);
    add_format(app);
    app.add_option("--root", arguments_.root,
                   "The subtree to export (default: what the format holds)");
    add_globs(app, "--include", arguments_.include, "Only names that match");
    app.add_option_function<std::string>(
           "--dtype", [this](const std::string& name) { arguments_.dtype = parse_dtype(name); },
           "Cast to float16, bfloat16, float32 or float64")
        ->type_name("DTYPE");
    app.add_option("--shard-size", arguments_.shard_bytes, "The largest shard (default: 5GB)")
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
        ->transform(decimal())
        ->check(CLI::Range(std::int64_t{1}, INT64_MAX).description(""));
    add_threads(app);
  }

  void declare_log() {
    CLI::App& app = command("log", "List snapshots, oldest first",
                            "  ckptdb log run\n"
                            "  ckptdb log run -n 5 --branch main --json",
                            run_log);
    add_store(app);
    app.add_option("-n", arguments_.count, "Only the newest so many")
        ->type_name("COUNT")
        ->transform(decimal())
        ->check(CLI::Range(0, INT_MAX).description(""));
    app.add_option("--branch", arguments_.branch, "Only those saved on this branch");
  }

  void declare_ls() {
    CLI::App& app = command("ls", "List the tensors and attachments of a snapshot",
                            "  ckptdb ls run\n"
                            "  ckptdb ls run --at 3 --json",
                            run_ls);
    add_store(app);
    add_at(app);
  }

  void declare_show() {
    CLI::App& app = command("show", "Show a tensor's statistics and values, or the state's tree",
                            "  ckptdb show run\n"
                            "  ckptdb show run optimizer/param_groups --at best\n"
                            "  ckptdb show run model/wte.weight --slice '100:108, :4'",
                            run_show);
    add_store(app);
    app.add_option("NAME", arguments_.name,
                   "A tensor, or any other part of the state (default: all)");
    add_at(app);
    app.add_option("--slice", arguments_.slice, "Only these elements, written as in NumPy");
  }

  void declare_diff() {
    CLI::App& app = command("diff", "Compare two snapshots, tensor by tensor",
                            "  ckptdb diff run                 # what the last save changed\n"
                            "  ckptdb diff run base            # from base to main\n"
                            "  ckptdb diff run 3 7 --include 'model/*'",
                            run_diff);
    add_store(app);
    app.add_option("REFS", arguments_.refs, "FROM and TO (default: the one before TO, and --at)");
    add_at(app);
    add_globs(app, "--include", arguments_.include, "Only names that match");
    add_threads(app);
  }

  void declare_du() {
    CLI::App& app =
        command("du", "Show where the bytes go: by snapshot, key and kind of page",
                "  ckptdb du run\n"
                "  ckptdb du run --at best --json\n\n"
                "For each snapshot: LOGICAL is its size in memory, NEEDS the stored pages that it\n"
                "reads, ADDS those that no older one has, and FREES what deleting it alone frees.",
                run_du);
    add_store(app);
    app.add_option("--at", arguments_.only, "Only this snapshot")->type_name("REF");
  }

  void declare_report() {
    CLI::App& app = command("report", "Write an HTML page of metrics, sizes and how layers moved",
                            "  ckptdb report run\n"
                            "  ckptdb report run moments.html --include '*/exp_avg' --columns 10",
                            run_report);
    add_store(app);
    app.add_option("-o,--output,FILE", arguments_.file, "The page (default: report.html)");
    app.add_option("--branch", arguments_.branch, "Only those saved on this branch");
    add_globs(app, "--include", arguments_.include, "The tensors to map (default: model, if any)");
    app.add_option("--columns", arguments_.columns, "The most columns in the map (default: 32)")
        ->transform(decimal())
        ->check(CLI::Range(1, 500).description(""));
    add_threads(app);
  }

  void declare_tag() {
    CLI::App& app = command("tag", "Set, move or remove a tag",
                            "  ckptdb tag run best --at 12\n"
                            "  ckptdb tag run best --delete",
                            run_tag);
    add_store(app);
    app.add_option("NAME", arguments_.name, "The tag")->required();
    add_at(app);
    app.add_flag("--delete", arguments_.remove, "Remove the tag")->excludes("--at");
  }

  void declare_branch() {
    CLI::App& app = command("branch", "List the branches, or start, move or remove one",
                            "  ckptdb branch run\n"
                            "  ckptdb branch run retry --at step:8000\n"
                            "  ckptdb branch run main --at 12 --force    # rolls main back\n"
                            "  ckptdb branch run retry --delete",
                            run_branch);
    add_store(app);
    CLI::Option* name =
        app.add_option("NAME", arguments_.branch, "The branch (default: list them all)");
    add_at(app)->needs(name);
    app.add_flag("--force", arguments_.force, "Move the branch if it exists")->needs(name);
    app.add_flag("--delete", arguments_.remove, "Remove the branch, but not its snapshots")
        ->needs(name)
        ->excludes("--at", "--force");
  }

  void declare_annotate() {
    CLI::App& app =
        command("annotate", "Add properties to a snapshot, or change them",
                "  ckptdb annotate run accuracy=0.91 note='after warm-up' --at step:500\n\n"
                "A value is a number, true or false if it reads as one, and otherwise text.\n"
                "Double quotes within the argument make it text: commit='\"1234\"'",
                run_annotate);
    add_store(app);
    app.add_option("PROPERTIES", arguments_.assignments, "Each as NAME=VALUE")->required();
    add_at(app);
  }

  void declare_prune() {
    CLI::App& app = command("prune", "Remove the snapshots that no rule, branch or tag keeps",
                            "  ckptdb prune run --keep-last 3 --dry-run\n"
                            "  ckptdb prune run --keep-every 1000 --keep-best loss:min:2",
                            run_prune);
    add_store(app);
    PruneOptions& options = arguments_.prune;
    CLI::App& rules = *app.add_option_group("Rules")->require_option();
    rules.add_option("--keep-last", options.keep_last, "The last N of each branch")
        ->transform(decimal())
        ->check(CLI::Range(0, INT_MAX).description(""));
    rules.add_option("--keep-every", options.keep_every, "Those whose step is a multiple of N")
        ->transform(decimal())
        ->check(CLI::Range(1, INT_MAX).description(""));
    rules
        .add_option_function<std::string>(
            "--keep-best",
            [&options](const std::string& rule) { options.keep_best = parse_keep_best(rule); },
            "The best N of each branch by a property")
        ->type_name("NAME:min|max:N");
    app.add_option("--branch", arguments_.branch, "Only those saved on this branch");
    app.add_flag("--dry-run", options.dry_run, "Only say what would be removed");
    rules
        .add_option_function<double>(
            "--grace", [&options](double seconds) { options.grace.emplace(seconds); },
            "In a bucket, how long removed snapshots stay for their readers (default: a day)")
        ->type_name("SECONDS");
  }

  void declare_delete() {
    CLI::App& app = command("delete", "Remove one snapshot that no branch or tag points to",
                            "  ckptdb delete run 12", run_delete);
    add_store(app);
    app.add_option("ID", arguments_.name, "The snapshot")->required();
  }

  void declare_compact() {
    CLI::App& app =
        command("compact", "Shrink the history without loss, and make heads and tags mappable",
                "  ckptdb compact run --dry-run\n"
                "  ckptdb compact run --drop 'optimizer/*'\n"
                "  ckptdb compact run --archive",
                run_compact);
    add_store(app);
    CompactOptions& options = arguments_.compact;
    add_globs(app, "--drop", options.drop, "Remove for good, from all but heads and tags");
    app.add_flag("--archive", options.archive, "Compress heads and tags too");
    app.add_flag("--dry-run", options.dry_run, "Only estimate the gain");
    add_threads(app);
  }

  void declare_copy() {
    CLI::App& app = command("copy", "Copy snapshots to another store, moving only what it lacks",
                            "  ckptdb copy run /backup/run\n"
                            "  ckptdb copy run release best 12\n"
                            "  ckptdb copy run all-runs main --branch seed-7",
                            run_copy);
    add_store(app);
    app.add_option("DEST", arguments_.file, "A store, or a new or empty folder or URL")->required();
    app.add_option("REFS", arguments_.refs, "The snapshots (default: all)");
    app.add_option("--at", arguments_.more_refs, "The same as one of REFS")
        ->type_name("REF")
        ->allow_extra_args(false);
    app.add_option("--branch", arguments_.branch, "The branch to put them on (default: their own)");
    add_threads(app);
  }

  void declare_verify() {
    CLI::App& app = command("verify", "Check every page, manifest and the index",
                            "  ckptdb verify run", run_verify);
    add_store(app);
    add_threads(app);
  }

  void declare_repair() {
    CLI::App& app = command("repair", "Mend the index and the catalog, and say what is still wrong",
                            "  ckptdb repair run", run_repair);
    add_store(app);
  }

  CLI::App app_{"Versioned, memory-mapped checkpoints.", "ckptdb"};
  Arguments arguments_;
  Run chosen_ = nullptr;
};

}  // namespace

int run_command_line(std::span<const char* const> arguments, const Clients& clients) {
  try {
    const int status = CommandLine(clients).run(arguments);
    if (std::fflush(stdout) != 0) {
      throw Error("write to", "standard output", errno);
    }
    return status;
  } catch (const Interrupted& interrupted) {
    // Partial output has been removed on the way here. Now die as the shell expects.
    (void)std::raise(interrupted.signal());
  } catch (const WrongUsage& error) {
    (void)std::fprintf(stderr, "ckptdb: %s\nRun with --help for more information.\n", error.what());
    return kWrongUsage;
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "ckptdb: %s\n", error.what());
  }
  return kFailed;
}

}  // namespace ckptdb::cli
