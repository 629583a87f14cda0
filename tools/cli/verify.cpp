#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "ckptdb/ckptdb.hpp"
#include "ckptdb/internal/cite.hpp"
#include "commands.hpp"
#include "json.hpp"
#include "progress_bar.hpp"
#include "text.hpp"

namespace ckptdb::cli {
namespace {

VerifyReport check(const Arguments& arguments, bool trust_lmdb) {
  ProgressBar bar("verifying");
  // Recording damage is a change, and every change goes through LMDB.
  const bool may_record = trust_lmdb && ::access(arguments.store.c_str(), W_OK) == 0;
  return verify(arguments.store, {.check_index = trust_lmdb, .progress = bar.callback()},
                {.mode = may_record ? Mode::Append : Mode::Read, .threads = arguments.threads});
}

int print(const VerifyReport& report, bool as_json) {
  Json damaged = Json::array();
  std::string text;
  for (const DamagedTensor& tensor : report.damaged) {
    damaged.push_back(
        {{"name", tensor.name}, {"snapshots", tensor.snapshots}, {"reason", tensor.reason}});
    text += fmt::format("{} is damaged in snapshot{} {}: {}\n", cite(tensor.name),
                        tensor.snapshots.size() == 1 ? "" : "s", fmt::join(tensor.snapshots, ", "),
                        tensor.reason);
  }
  for (const std::string& problem : report.problems) {
    text += problem + "\n";
  }
  if (as_json) {
    print_json({{"ok", report.ok()},
                {"snapshots", report.snapshots},
                {"damaged", damaged},
                {"problems", report.problems}});
  } else {
    fmt::print("{}checked {}: {}\n", text, counted(report.snapshots, "snapshot"),
               report.ok() ? "no damage" : "the store is damaged");
  }
  return report.ok() ? 0 : 1;
}

bool is_crash(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGABRT || signal == SIGFPE;
}

}  // namespace

// LMDB can crash on a damaged index, so the work is done in a child. If that crashes, this process
// does it again without the index.
int run_verify(const Arguments& arguments) {
  const pid_t child = ::fork();
  if (child == 0) {
    const rlimit no_core{0, 0};
    ::setrlimit(RLIMIT_CORE, &no_core);
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    return print(check(arguments, true), arguments.json);
  }
  int status = 0;
  if (child < 0 || ::waitpid(child, &status, 0) < 0) {
    throw Error("start a process to verify", arguments.store, errno);
  }
  if (WIFEXITED(status)) {
    return WEXITSTATUS(status);
  }
  if (!is_crash(WTERMSIG(status))) {
    throw Interrupted(WTERMSIG(status));
  }
  VerifyReport report = check(arguments, false);
  report.problems.push_back("the index is so damaged that it crashes LMDB; run: ckptdb repair " +
                            cite(arguments.store));
  return print(report, arguments.json);
}

}  // namespace ckptdb::cli
