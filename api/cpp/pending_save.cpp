#include "ckptdb/pending_save.hpp"

#include "write/outcome.hpp"

namespace ckptdb {

bool PendingSave::is_done() const { return outcome_->is_done(); }

SnapshotInfo PendingSave::get() const { return outcome_->get(); }

}  // namespace ckptdb
