#include "index/refs.hpp"

#include "core/fail.hpp"
#include "core/names.hpp"
#include "index/update.hpp"

namespace ckptdb::engine {

void set_ref(const StoreFolder& store, RefKind kind, const std::string& name, const Ref& target,
             bool may_move) {
  check_ref_name(name);
  Update(store).amend([&](const FileHistory& before, Catalog& after) {
    const SnapshotId id = before.resolve(target).info.id;
    if (const auto present = before.target_of(name, kind); present && !may_move) {
      fail(ErrorCode::Conflict, "the {} {} exists, at snapshot {}; use force to move it",
           noun_for(kind), cite(name), *present);
    }
    after.refs[name] = {kind, id};
  });
}

void remove_ref(const StoreFolder& store, RefKind kind, const std::string& name) {
  Update(store).amend([&](const FileHistory& before, Catalog& after) {
    if (const auto present = before.find_ref(name); !present || present->kind != kind) {
      fail(ErrorCode::NotFound, "the store has no {} named {}", noun_for(kind), cite(name));
    }
    after.refs.erase(name);
  });
}

}  // namespace ckptdb::engine
