#include "edit/branch_claim.hpp"

#include "core/fail.hpp"
#include "core/names.hpp"

namespace ckptdb::engine {
namespace {

/// The branch that `ref` names; else the one that it was saved on, if it is still the head there;
/// else main.
std::string branch_of(const History& history, const Ref& ref) {
  if (const auto named = history.find_ref(ref.text()); named && named->kind == RefKind::Branch) {
    return ref.text();
  }
  const SnapshotInfo info = history.resolve(ref).info;
  const bool is_head = history.find_ref(info.branch) == RefTarget{RefKind::Branch, info.id};
  return is_head ? info.branch : std::string(kMainBranch);
}

}  // namespace

BranchClaim BranchClaim::stake(const History& history, const EditOptions& options) {
  const std::string branch = options.branch ? *options.branch
                             : options.ref  ? branch_of(history, *options.ref)
                                            : std::string(kMainBranch);
  check_ref_name(branch);
  const auto head = history.target_of(branch, RefKind::Branch);
  if (!options.ref) {
    return {branch, head ? head : history.target_of(kMainBranch, RefKind::Branch), head};
  }
  const SnapshotId start = history.resolve(*options.ref).info.id;
  if (head != start && (head || !options.branch)) {
    fail(ErrorCode::Conflict, "snapshot {} is not the head of {}, so editing it needs a new branch",
         start, quote(branch));
  }
  return {branch, start, head};
}

void BranchClaim::check(const History& history) const {
  const auto found = history.target_of(branch, RefKind::Branch);
  if (found != head) {
    fail(ErrorCode::Conflict, "the branch {} has {} during the edit", quote(branch),
         found ? fmt::format("moved to snapshot {}", *found) : "been deleted");
  }
}

}  // namespace ckptdb::engine
