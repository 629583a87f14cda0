#pragma once

// Changes to tags, branches and properties. Each is atomic, and durable when it returns.

#include <string>

#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// Throws Conflict if the ref exists and `may_move` is false.
void set_ref(const StoreFolder& store, RefKind kind, const std::string& name, const Ref& target,
             bool may_move);

void remove_ref(const StoreFolder& store, RefKind kind, const std::string& name);

void annotate(const StoreFolder& store, const Ref& ref, const Properties& properties);

}  // namespace ckptdb::engine
