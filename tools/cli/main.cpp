// How failures become an exit status.

#include <cerrno>
#include <csignal>
#include <cstdio>

#include "ckptdb/error.hpp"
#include "command_line.hpp"
#include "progress_bar.hpp"

int main(int argc, char** argv) {
  try {
    const int status = ckptdb::cli::run_command_line(argc, argv);
    if (std::fflush(stdout) != 0) {
      throw ckptdb::Error("write to", "standard output", errno);
    }
    return status;
  } catch (const ckptdb::cli::Interrupted& interrupted) {
    // Partial output has been removed on the way here. Now die as the shell expects.
    (void)std::raise(interrupted.signal());
  } catch (const ckptdb::cli::WrongUsage& error) {
    (void)std::fprintf(stderr, "ckptdb: %s\nRun with --help for more information.\n", error.what());
    return ckptdb::cli::kWrongUsage;
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "ckptdb: %s\n", error.what());
  }
  return ckptdb::cli::kFailed;
}
