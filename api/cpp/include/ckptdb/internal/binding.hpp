#pragma once

// What a language binding needs of a store besides its public calls: background jobs in the store's
// queue, and their handling at exit. This folder is not installed.

#include <functional>
#include <memory>
#include <vector>

#include "ckptdb/internal/staged_parts.hpp"
#include "ckptdb/store.hpp"

namespace ckptdb {

class BindingAccess {
 public:
  /// Marks a job's failure as seen, so that no later change throws it.
  using MarkAsSeen = std::function<void()>;

  /// Runs `work` on a thread of its own as one change in the store's queue, after waiting and
  /// throwing as Store::save_async() does. The changes that `work` makes through `store` run inside
  /// the job's place. `once_done` follows on that thread, and must not throw.
  static void start_job(const Store& store, std::function<void()> work,
                        std::function<void(MarkAsSeen)> once_done);

  /// Waits and throws as start_job() does, and starts nothing.
  static void wait_for_room(const Store& store);

  /// Pins the parent that a commit with these options will have, to compare the parts with.
  [[nodiscard]] static std::unique_ptr<StagedParts> stage_parts(const Store& store,
                                                                std::vector<TensorPart> parts,
                                                                const SaveOptions& options);

  /// As Store::flush(), and with `callbacks` it also waits for each job's `once_done`.
  static void flush(const Store& store, bool callbacks);

  /// Waits for all the changes that this process has begun in the background.
  static void wait_for_all();
  /// As wait_for_all(), and prints the unseen failures. Returns whether there were none.
  [[nodiscard]] static bool report_all();
  /// This thread's changes no longer throw an earlier failure, which is reported at exit instead.
  static void leave_failures_to_exit();

  /// Reads memory as a save reads Memory::late. False if it is not mapped, or cannot be read so.
  [[nodiscard]] static bool try_read(const std::byte* from, std::span<std::byte> to);

  /// Makes the folder unless it exists, writable by whoever may change its parent folder.
  static void make_shared_folder(const std::filesystem::path& folder);

  /// Copies the recorded damage of the store `other`, which has hard links to files of `store`,
  /// into the record of `store`.
  static void adopt_damage(const Store& store, const std::filesystem::path& other);
};

}  // namespace ckptdb
