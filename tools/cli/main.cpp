// The native program, which has no client for buckets.

#include "command_line.hpp"

int main(int argc, char** argv) {
  return ckptdb::cli::run_command_line({argv, static_cast<std::size_t>(argc)}, {});
}
