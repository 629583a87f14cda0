#pragma once

// The entry point of the `ckptdb` command, and its exit statuses. Wrong usage and failed work have
// different statuses, so that scripts can tell them apart.

#include <span>
#include <stdexcept>

#include "ckptdb/formats.hpp"

namespace ckptdb::cli {

inline constexpr int kFailed = 1;
inline constexpr int kWrongUsage = 2;

class WrongUsage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What reaches the network. The native program has neither.
struct Clients {
  decltype(OpenOptions::connect) connect{};
  Download download{};
};

/// Parses the arguments and runs the command that they name. Returns the exit status, having
/// printed any failure.
int run_command_line(std::span<const char* const> arguments, const Clients& clients);

}  // namespace ckptdb::cli
