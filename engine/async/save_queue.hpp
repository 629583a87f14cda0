#pragma once

#include <sys/types.h>

#include <memory>
#include <vector>

#include "async/save_outcome.hpp"
#include "async/staging_pool.hpp"
#include "ckptdb/options.hpp"
#include "ckptdb/value.hpp"
#include "index/store_folder.hpp"

namespace ckptdb::engine {

/// One open store's asynchronous saves, in order. Safe for many threads. In the child of a fork it
/// starts empty.
class SaveQueue {
 public:
  explicit SaveQueue(std::shared_ptr<const StoreFolder> store);
  SaveQueue(const SaveQueue&) = delete;
  SaveQueue& operator=(const SaveQueue&) = delete;
  /// Waits for them all.
  ~SaveQueue();

  /// As Store::save_async().
  [[nodiscard]] std::shared_ptr<SaveOutcome> add(const Value& state, const SaveOptions& options,
                                                 const AsyncOptions& async);

  /// Throws the first failure that has not been seen, among the saves that have ended.
  void report();
  /// The same, after waiting for all that have begun.
  void flush();

 private:
  struct Line;

  [[nodiscard]] Line& line();

  std::shared_ptr<const StoreFolder> store_;
  pid_t process_;
  std::unique_ptr<Line> line_;
};

}  // namespace ckptdb::engine
