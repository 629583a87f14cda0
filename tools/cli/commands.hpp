#pragma once

// The subcommands of `ckptdb`, and their parsed arguments. Each subcommand uses only the public
// API, and prints text for people or, with --json, one JSON value.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckptdb/formats.hpp"
#include "command_line.hpp"

namespace ckptdb::cli {

/// The arguments of every command, as parsed. Each command reads those that it declares.
struct Arguments {
  std::string store;
  std::string file;
  std::string at = "main";
  std::optional<std::string> format;
  std::optional<std::string> branch;
  std::optional<std::string> tag;
  std::optional<std::int64_t> step;
  std::optional<std::string> root;
  std::vector<std::string> include;
  std::optional<std::uint64_t> shard_bytes;
  std::optional<std::string> variant;
  std::optional<DType> dtype;
  bool all = false;
  std::string name;
  bool remove = false;
  bool force = false;
  std::vector<std::string> assignments;
  std::optional<std::size_t> count;
  std::optional<std::string> slice;
  std::optional<std::string> only;
  std::vector<std::string> refs;
  std::vector<std::string> more_refs;
  std::size_t columns = 32;
  PruneOptions prune;
  CompactOptions compact;
  unsigned threads = 0;
  bool json = false;
  Clients clients;

  [[nodiscard]] OpenOptions opening(Mode mode = Mode::Read,
                                    std::function<void()> while_waiting = nullptr) const {
    return {.mode = mode,
            .threads = threads,
            .while_waiting = std::move(while_waiting),
            .connect = clients.connect};
  }

  /// Opens `store`, which must exist: opening to append would create a store at a mistyped path.
  [[nodiscard]] Store open(Mode mode = Mode::Read,
                           std::function<void()> while_waiting = nullptr) const {
    const Store existing = Store::open(store, opening());
    return mode == Mode::Read
               ? existing
               : Store::open(existing.path(), opening(mode, std::move(while_waiting)));
  }
};

// Each returns the exit status, or throws.
int run_import(const Arguments& arguments);
int run_export(const Arguments& arguments);
int run_log(const Arguments& arguments);
int run_ls(const Arguments& arguments);
int run_show(const Arguments& arguments);
int run_diff(const Arguments& arguments);
int run_du(const Arguments& arguments);
int run_report(const Arguments& arguments);
int run_tag(const Arguments& arguments);
int run_branch(const Arguments& arguments);
int run_annotate(const Arguments& arguments);
int run_prune(const Arguments& arguments);
int run_delete(const Arguments& arguments);
int run_compact(const Arguments& arguments);
int run_copy(const Arguments& arguments);
int run_verify(const Arguments& arguments);
int run_repair(const Arguments& arguments);

}  // namespace ckptdb::cli
