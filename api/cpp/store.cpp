#include "ckptdb/store.hpp"

#include "index/lookup.hpp"
#include "index/open.hpp"
#include "index/refs.hpp"
#include "read/pinned_snapshot.hpp"
#include "write/save.hpp"

namespace ckptdb {

using engine::RefKind;

Store Store::open(const std::filesystem::path& path, const OpenOptions& options) {
  return Store(std::make_shared<const engine::StoreFolder>(engine::open_store(path, options)));
}

const std::filesystem::path& Store::path() const noexcept { return folder_->layout.root(); }

SnapshotInfo Store::save(const Value& state, const SaveOptions& options) const {
  return engine::save(*folder_, state, options);
}

std::vector<SnapshotInfo> Store::snapshots(std::optional<std::string_view> branch) const {
  return engine::list_snapshots(*folder_, branch);
}

Snapshot Store::snapshot(const Ref& ref) const {
  return Snapshot(engine::PinnedSnapshot::open(*folder_, ref));
}

void Store::tag(const std::string& name, const Ref& ref) const {
  engine::set_ref(*folder_, RefKind::Tag, name, ref, /*may_move=*/true);
}

void Store::untag(const std::string& name) const {
  engine::remove_ref(*folder_, RefKind::Tag, name);
}

void Store::branch(const std::string& name, const Ref& ref, bool force) const {
  engine::set_ref(*folder_, RefKind::Branch, name, ref, force);
}

std::map<std::string, SnapshotId> Store::branches() const {
  return engine::list_branches(*folder_);
}

}  // namespace ckptdb
