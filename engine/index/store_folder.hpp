#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "ckptdb/options.hpp"
#include "format/catalog.hpp"
#include "format/layout.hpp"
#include "index/damage_record.hpp"

namespace ckptdb::engine {

/// An open store. It holds no descriptor and no lock between calls, which is why a store can be
/// opened twice, shared by threads, or carried across a fork.
struct StoreFolder {
  Layout layout;
  std::shared_ptr<UnwrittenDamage> unwritten_damage = std::make_shared<UnwrittenDamage>();
  Uuid uuid{};
  OpenOptions options{};
  std::chrono::system_clock::time_point opened = std::chrono::system_clock::now();

  /// Throws Corruption if it is missing, and Conflict if another store has taken the folder.
  [[nodiscard]] CatalogFile open_catalog() const;

  /// Replaces the catalog, atomically and durably. The caller holds the exclusive lock.
  void write_catalog(const Catalog& catalog) const;

  /// Throws InvalidArgument if the store was opened for reading.
  void check_writable() const;

  /// The end of a message about damage that repair cures.
  [[nodiscard]] std::string advise_repair() const;

  /// Runs `work`, and adds that advice to any damage that it meets.
  template <typename Work>
  auto advising_repair(const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::Corruption) {
        throw;
      }
      throw Error(error.code(), error.what() + ("; " + advise_repair()));
    }
  }
};

}  // namespace ckptdb::engine
