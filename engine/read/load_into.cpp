#include "read/load_into.hpp"

#include <unordered_set>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/tree.hpp"
#include "history/lookup.hpp"
#include "read/diff.hpp"
#include "read/overlap.hpp"
#include "read/read_plan.hpp"

namespace ckptdb::engine {
namespace {

void check_all_matched(const PinnedSnapshot& snapshot, const LoadStatus& status) {
  std::string problems;
  if (!status.missing.empty()) {
    problems += "; it lacks " + quote_some(status.missing);
  }
  if (!status.unexpected.empty()) {
    problems += "; nothing is there to receive " + quote_some(status.unexpected);
  }
  if (!problems.empty()) {
    fail(ErrorCode::NotFound, "snapshot {} does not match the state{}", snapshot.info().id,
         problems);
  }
}

void check_same_store(const PinnedSnapshot& snapshot, const PinnedSnapshot* since) {
  if (since != nullptr && since->store().uuid != snapshot.store().uuid) {
    fail(ErrorCode::InvalidArgument, "the snapshot given as since belongs to another store");
  }
}

}  // namespace

void update(const PinnedSnapshot& snapshot, std::span<const ReadRequest> requests,
            const PinnedSnapshot& since, const UpdateOptions& options) {
  check_same_store(snapshot, &since);
  std::vector<FilledTensor> filled;
  for (const ReadRequest& request : requests) {
    filled.push_back({&snapshot.holder_of(request.name), &request.into});
  }
  // Memory that two requests share would get each difference twice, so it is read whole.
  const std::vector<bool> overlaps = find_overlaps(filled);
  ReadPlan plan(snapshot, &since);
  std::vector<FilledTensor> to_compare;
  for (std::size_t at = 0; at < requests.size(); ++at) {
    const auto& [name, into, slice] = requests[at];
    if (!overlaps[at]) {
      plan.add_since(name, slice, into, /*is_certain=*/true);
      continue;
    }
    plan.add(*filled[at].holder, slice, into);
    if (slice.empty()) {
      to_compare.push_back(filled[at]);
    }
  }
  plan.run_all_or_nothing(options);
  check_overlaps(snapshot, to_compare);
}

LoadStatus load_into(const PinnedSnapshot& snapshot, const Value& state,
                     const PinnedSnapshot* since, const LoadIntoOptions& options) {
  check_same_store(snapshot, since);
  const TensorTable& table = snapshot.manifest().tensors();
  const std::vector<NamedTensor> targets = list_tensors(state);
  const bool is_certain = !options.since || looks_like_number(options.since->text());
  ReadPlan plan(snapshot, since);
  // The record that fills each piece of the caller's memory, by the position of its first name.
  std::vector<const TensorRecord*> sources(targets.size());
  std::unordered_set<const TensorRecord*> matched;
  std::vector<FilledTensor> filled;
  for (const NamedTensor& target : targets) {
    const TensorRecord* record = table.find(child_name(options.root, target.name));
    if (record == nullptr) {
      continue;
    }
    matched.insert(record);
    const TensorRecord& holder = table.holder_of(*record);
    const TensorRecord*& source = sources[target.holder];
    if (source == nullptr) {
      source = &holder;
      filled.push_back({&holder, target.tensor});
      plan.add_since(record->info.name, {}, *target.tensor, is_certain);
    } else if (!have_same_digests(*source, holder)) {
      fail(ErrorCode::InvalidArgument, "{} and {} differ, but are tied in the state",
           quote(source->info.name), snapshot.describe(record->info.name));
    }
  }

  LoadStatus status;
  for (const NamedTensor& target : targets) {
    if (sources[target.holder] == nullptr) {
      status.missing.push_back(target.name);
    }
  }
  for (const TensorRecord* record : table.under(options.root)) {
    const auto name = relative_name(record->info.name, options.root);
    if (name && !matched.contains(record)) {
      status.unexpected.emplace_back(*name);
    }
  }
  if (matched.empty() && status.unexpected.empty()) {
    (void)SnapshotTree().select(snapshot, {.root = options.root});  // Throws for a wrong root.
  }
  // Even a lenient load that fills nothing has a wrong root or prefix.
  if (options.strict || (matched.empty() && !targets.empty())) {
    check_all_matched(snapshot, status);
  }
  plan.run(options.progress);
  check_overlaps(snapshot, filled);
  return status;
}

Pin try_pin_earlier(const OpenStore& store, const Ref& ref) {
  const SnapshotId id = query_history(store, [&](const History& history) {
    const SnapshotId named = history.id_of(ref);
    return named == 0 || named >= history.next_id() ? history.resolve(ref).info.id : named;
  });
  try {
    return PinnedSnapshot::open(store, id);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::NotFound && error.code() != ErrorCode::Corruption) {
      throw;
    }
    return nullptr;
  }
}

}  // namespace ckptdb::engine
