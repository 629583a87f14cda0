/// @file
/// The whole C++ API but for formats.hpp. Start at ckptdb::Store.
///
/// - Every function reports failure by throwing ckptdb::Error, and names the codes that are
///   particular to it. Any function that touches the disk may also throw Storage or Corruption.
/// - Store, Snapshot and Mapping are cheap handles. Any of them may outlive the others, be used
///   from many threads at once, and be carried across fork().
/// - A store's files belong to ckptdb. Truncating a file under a Mapping raises SIGBUS.
#pragma once

#include "ckptdb/error.hpp"
#include "ckptdb/joint_commit.hpp"
#include "ckptdb/limits.hpp"
#include "ckptdb/mapping.hpp"
#include "ckptdb/pending_save.hpp"
#include "ckptdb/snapshot.hpp"
#include "ckptdb/store.hpp"
#include "ckptdb/transaction.hpp"
