#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "ckptdb/internal/binding.hpp"
#include "ckptdb/internal/local_path.hpp"
#include "objects.hpp"
#include "to_value.hpp"

namespace ckptdb::python {
namespace {

using namespace nb::literals;

std::string to_file_name(nb::handle bytes) {
  const auto encoded = nb::borrow<nb::bytes>(bytes);
  return {encoded.c_str(), encoded.size()};
}

void make_save_options(SaveOptions* self, std::optional<std::int64_t> step,
                       const nb::dict& properties, nb::handle attachments,
                       nb::handle drop_attachments, nb::handle tag, nb::handle branch,
                       nb::handle parent, nb::handle encoding, bool full) {
  SaveOptions options{.step = step,
                      .properties = to_properties(properties),
                      .tag = to_optional_text(tag),
                      .branch = to_text(branch),
                      .parent = to_optional_text(parent),
                      .encoding = to_encoding(encoding),
                      .full = full,
                      .progress = interruptible()};
  for (const nb::handle glob : drop_attachments) {
    options.drop_attachments.push_back(to_file_name(glob));
  }
  if (!attachments.is_none()) {
    Attachments& files = options.attachments.emplace();
    for (const auto [name, file] : nb::borrow<nb::dict>(attachments)) {
      files.emplace(to_file_name(name), nb::cast<const Tensor&>(file));
    }
  }
  new (self) SaveOptions(std::move(options));
}

/// The snapshot that the options commit stays pinned for as long as they live.
void pin_result(SaveOptions& self, const Store& store) {
  const auto pinned = std::make_shared<std::optional<Snapshot>>();
  self.once_durable = [store, pinned](const SnapshotInfo& info) {
    *pinned = store.snapshot(info.id);
  };
}

Store open(const std::filesystem::path& path, bool append, unsigned threads,
           std::optional<std::uint64_t> private_memory_limit,
           std::optional<std::uint64_t> staging_budget, unsigned saves_in_flight, bool cleans_up,
           nb::handle connect, std::optional<std::filesystem::path> cache,
           std::optional<std::uint64_t> cache_limit) {
  const OpenOptions options{.mode = append ? Mode::Append : Mode::Read,
                            .threads = threads,
                            .while_waiting = check_signals,
                            .private_memory_limit = private_memory_limit,
                            .staging_budget = staging_budget,
                            .saves_in_flight = saves_in_flight,
                            .cleans_up = cleans_up,
                            .connect = to_connect(connect),
                            .cache = std::move(cache).value_or(""),
                            .cache_limit = cache_limit};
  return without_gil([&] { return Store::open(path, options); });
}

nb::tuple stats_of(const Store& self) {
  const StoreStats stats = self.stats();
  return nb::make_tuple(stats.bytes_read, stats.bytes_written, stats.requests);
}

nb::tuple save(const Store& self, nb::handle state, nb::handle adapt, const SaveOptions& options) {
  const Value tree = to_value(state, adapt);
  return from_info(beside_handlers([&] { return self.save(tree, options); }));
}

nb::tuple find(const Store& self, std::optional<std::int64_t> step, nb::handle best, bool is_lowest,
               nb::handle branch) {
  const FindOptions options{step, to_optional_text(best), is_lowest ? Goal::Min : Goal::Max,
                            to_text(branch)};
  return from_info(without_gil([&] { return self.find(options); }));
}

Snapshot save_and_open(const Store& self, const Value& tree, const SaveOptions& options) {
  return beside_handlers([&] { return self.save_and_open(tree, options); });
}

PendingSave save_async(const Store& self, const Value& tree, const SaveOptions& options,
                       nb::handle capture) {
  const AsyncOptions async = callbacks_of(capture);
  return without_gil([&] { return self.save_async(tree, options, async); });
}

nb::tuple result_of(const PendingSave& self) {
  return from_info(without_gil([&] { return self.get(); }));
}

Transaction edit(const Store& self, nb::handle ref, nb::handle branch,
                 std::optional<std::uint64_t> budget) {
  EditOptions options{to_optional_text(ref), to_optional_text(branch)};
  options.private_memory_budget = budget.value_or(options.private_memory_budget);
  return without_gil([&] { return self.edit(options); });
}

nb::object wait_for_head(const Store& self, nb::handle after, nb::handle branch,
                         std::optional<double> seconds) {
  const Ref known = to_text(after);
  const WaitOptions options{to_text(branch), std::optional<std::chrono::duration<double>>(seconds)};
  const auto head = without_gil([&] { return self.wait(known, options); });
  return head ? nb::object(from_info(*head)) : nb::none();
}

nb::list snapshots(const Store& self, nb::handle branch) {
  const auto name = to_optional_text(branch);
  nb::list infos;
  for (const SnapshotInfo& info : without_gil([&] { return self.snapshots(name); })) {
    infos.append(from_info(info));
  }
  return infos;
}

Snapshot snapshot(const Store& self, nb::handle ref) {
  const Ref wanted = to_text(ref);
  return without_gil([&] { return self.snapshot(wanted); });
}

void tag(const Store& self, nb::handle name, nb::handle ref) {
  without_gil([&, text = to_text(name), target = to_text(ref)] { self.tag(text, target); });
}

void untag(const Store& self, nb::handle name) {
  without_gil([&, text = to_text(name)] { self.untag(text); });
}

void branch(const Store& self, nb::handle name, nb::handle ref, bool force) {
  without_gil(
      [&, text = to_text(name), target = to_text(ref)] { self.branch(text, target, force); });
}

BranchLock lock_branch(const Store& self, nb::handle name) {
  return without_gil([&, text = to_text(name)] { return self.lock_branch(text); });
}

nb::dict branches(const Store& self) {
  nb::dict heads;
  for (const auto& [name, head] : without_gil([&] { return self.branches(); })) {
    heads[from_text(name)] = head;
  }
  return heads;
}

void delete_branch(const Store& self, nb::handle name) {
  without_gil([&, text = to_text(name)] { self.delete_branch(text); });
}

void delete_snapshot(const Store& self, nb::handle ref) {
  without_gil([&, target = to_text(ref)] { self.delete_snapshot(target); });
}

void annotate(const Store& self, nb::handle ref, const nb::dict& properties) {
  without_gil([&, target = to_text(ref), added = to_properties(properties)] {
    self.annotate(target, added);
  });
}

std::vector<SnapshotId> prune(const Store& self, std::optional<std::uint64_t> keep_last,
                              std::optional<std::int64_t> keep_every, nb::handle keep_best,
                              nb::handle branch, bool dry_run, std::vector<SnapshotId> keep,
                              std::optional<double> grace) {
  PruneOptions options{keep_last, keep_every,     std::nullopt, to_optional_text(branch),
                       dry_run,   std::move(keep)};
  options.grace = std::optional<std::chrono::duration<double>>(grace);
  if (!keep_best.is_none()) {
    options.keep_best = {to_text(keep_best[0]),
                         to_text(keep_best[1]) == "min" ? Goal::Min : Goal::Max,
                         nb::cast<std::uint64_t>(keep_best[2])};
  }
  return without_gil([&] { return self.prune(options); });
}

void prune_unlinked(const Store& self, nb::handle branch, std::vector<SnapshotId> keep,
                    bool prune_head) {
  const PruneOptions options{.branch = to_text(branch),
                             .keep = std::move(keep),
                             .keep_linked = true,
                             .prune_head = prune_head,
                             .check_kept = false};
  without_gil([&] { self.prune(options); });
}

nb::tuple compact(const Store& self, nb::handle drop, bool archive, bool dry_run) {
  const CompactOptions options{
      .drop = to_texts(drop), .archive = archive, .dry_run = dry_run, .progress = interruptible()};
  const CompactReport report = without_gil([&] { return self.compact(options); });
  return nb::make_tuple(report.bytes_before, report.bytes_after, report.bytes_held,
                        report.rewritten, report.tensors_dropped, report.damaged);
}

nb::tuple verify_store(const Store& self) {
  const VerifyReport report =
      without_gil([&] { return self.verify({.progress = interruptible()}); });
  nb::list damaged;
  for (const DamagedTensor& tensor : report.damaged) {
    damaged.append(
        nb::make_tuple(from_text(tensor.name), tensor.snapshots, from_message(tensor.reason)));
  }
  return nb::make_tuple(damaged, from_messages(report.problems));
}

nb::tuple repair_store(const std::filesystem::path& path, nb::handle connect) {
  const OpenOptions opening{.while_waiting = check_signals, .connect = to_connect(connect)};
  std::vector<std::string> done;
  const RepairOptions options{[&](const std::string& change) { done.push_back(change); },
                              interruptible()};
  const auto notes = without_gil([&] { return repair(path, opening, options); });
  return nb::make_tuple(from_messages(notes), from_messages(done));
}

void adopt_damage(const Store& self, const std::filesystem::path& other) {
  without_gil([&] { BindingAccess::adopt_damage(self, other); });
}

}  // namespace

void bind_store(nb::module_& module) {
  nb::class_<SaveOptions>(module, "SaveOptions")
      .def("__init__", make_save_options, "step"_a.none(), "properties"_a, "attachments"_a.none(),
           "drop_attachments"_a, "tag"_a.none(), "branch"_a.none(), "parent"_a.none(),
           "encoding"_a.none(), "full"_a)
      .def("pin_result", pin_result);

  nb::class_<PendingSave>(module, "PendingSave").def("get", result_of);

  const nb::class_<BranchLock> branch_lock(module, "BranchLock", nb::is_weak_referenceable());

  nb::class_<Store>(module, "Store")
      .def_static("open", open, "path"_a, "append"_a, "threads"_a = 0,
                  "private_memory_limit"_a = nb::none(), "staging_budget"_a = nb::none(),
                  "saves_in_flight"_a = OpenOptions().saves_in_flight, "cleans_up"_a = true,
                  "connect"_a = nb::none(), "cache"_a = nb::none(), "cache_limit"_a = nb::none())
      .def("path", [](const Store& self) { return nb::bytes(self.path().c_str()); })
      .def("stats", stats_of)
      .def("save", save, "state"_a.none(), "adapt"_a, "options"_a)
      .def("save_and_open", save_and_open)
      .def("save_async", save_async, "tree"_a, "options"_a, "capture"_a)
      .def("edit", edit, "ref"_a.none(), "branch"_a.none(), "budget"_a.none())
      .def("wait", wait_for_head, "after"_a, "branch"_a.none(), "seconds"_a.none())
      .def("snapshots", snapshots, "branch"_a.none())
      .def("find", find, "step"_a.none(), "best"_a.none(), "is_lowest"_a, "branch"_a.none())
      .def("snapshot", snapshot)
      .def("tag", tag, "name"_a.none(), "ref"_a)
      .def("untag", untag, "name"_a.none())
      .def("branch", branch, "name"_a.none(), "ref"_a, "force"_a)
      .def("lock_branch", lock_branch, "name"_a.none())
      .def("branches", branches)
      .def("delete_branch", delete_branch, "name"_a.none())
      .def("delete", delete_snapshot)
      .def("annotate", annotate)
      .def("prune", prune, "keep_last"_a.none(), "keep_every"_a.none(), "keep_best"_a.none(),
           "branch"_a.none(), "dry_run"_a, "keep"_a, "grace"_a = nb::none())
      .def("prune_unlinked", prune_unlinked, "branch"_a, "keep"_a, "prune_head"_a)
      .def("compact", compact, "drop"_a, "archive"_a, "dry_run"_a)
      .def("adopt_damage", adopt_damage)
      .def("verify", verify_store);

  module.def("repair", repair_store);
  module.def("local_path", local_path);
  module.def("is_url", is_url);
  module.def("make_shared_folder", BindingAccess::make_shared_folder);
}

}  // namespace ckptdb::python
