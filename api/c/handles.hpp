#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "ckptdb/c_api.h"
#include "ckptdb/ckptdb.hpp"

struct ckptdb_properties {
  ckptdb::Properties values;
};

struct ckptdb_store {
  ckptdb::Store store;
};

struct ckptdb_snapshot {
  ckptdb::Snapshot snapshot;
  ckptdb_properties properties{snapshot.info().properties};
  // Listed on demand, since reading one tensor must not cost as much as all the names do.
  mutable std::mutex names_mutex{};
  mutable std::vector<std::string> names{};
  mutable std::vector<const char*> name_pointers{};
};

struct ckptdb_transaction {
  ckptdb::Transaction transaction;
  ckptdb_properties properties{transaction.properties()};
};

struct ckptdb_mapping {
  ckptdb::Mapping mapping;
  ckptdb_tensor_type type;
};
