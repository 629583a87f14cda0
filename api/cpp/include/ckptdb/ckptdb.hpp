#pragma once

// ckptdb: a store of versioned checkpoints. Start at Store.
//
// - Every function reports failure by throwing ckptdb::Error. Each names the codes that are
//   particular to it; any that touches the disk may also throw Storage or Corruption.
// - Store, Snapshot and Mapping are cheap handles. Any of them may outlive the others, be used from
//   many threads at once, and be carried across fork().
// - A store's files belong to ckptdb. Truncating one under a Mapping raises SIGBUS, as it would
//   under any mapping.
// - LMDB trusts its file, so some damage to index.mdb crashes the process. repair() cures that.

#include "ckptdb/error.hpp"
#include "ckptdb/joint_commit.hpp"
#include "ckptdb/limits.hpp"
#include "ckptdb/mapping.hpp"
#include "ckptdb/pending_save.hpp"
#include "ckptdb/snapshot.hpp"
#include "ckptdb/store.hpp"
#include "ckptdb/transaction.hpp"
