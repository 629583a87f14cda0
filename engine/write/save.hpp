#pragma once

// A save from start to end: it checks the state, pins the parent, takes a lease, runs the write
// pipeline over the tensors, and commits the manifest. A state or an option that a snapshot cannot
// hold is refused before anything is written.

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "core/tree.hpp"
#include "history/publish.hpp"
#include "write/pipeline.hpp"

namespace ckptdb::engine {

/// Throws InvalidArgument for a name or properties that a snapshot cannot have.
void check_options(const SaveOptions& options);

/// The commit that a save with these options makes. Unless the options name a parent, it follows
/// any commit that reaches the branch first. That is safe, as a snapshot needs only its segments.
/// `options` must outlive the result.
[[nodiscard]] Commit commit_for(const SaveOptions& options, std::optional<SnapshotId> parent,
                                ManifestBody body, std::uint64_t segment_bytes);

/// What the caller of an asynchronous save has left for its writer.
struct Staged {
  PageSource& source;  ///< Stands for all of the caller's tensors.
  /// The segments whose pages were staged so that they could move. Vacating any other segment would
  /// read its pages from the disk, with no bytes to fall back on if a page is damaged.
  std::set<SegmentId> to_vacate;
  std::function<void()> before_publishing;  ///< May throw to prevent the commit.
};

/// The page sources of a write's tensors: the staged source if there is one, and else their memory.
class TensorSources {
 public:
  /// Hashes those that are on GPUs, unless they are staged. The arguments must outlive this object.
  TensorSources(std::span<TensorToSave> tensors, const Staged* staged);

  [[nodiscard]] PageSource& of(const TensorToSave& tensor);

 private:
  const Staged* staged_;
  std::deque<TensorSource> in_memory_;
};

/// Tensors whose pages other writers of the commit have made durable.
struct WrittenElsewhere {
  std::map<const Tensor*, std::vector<Box>> boxes{};  ///< The boxes that tile each tensor.
  WrittenTables written{};
  std::vector<Part> parts{};  ///< For the manifest's table of parts, if it is to have one.
};

class Save {
 public:
  /// Throws InvalidArgument or Unsupported for a state or options that a snapshot cannot hold.
  Save(Value state, SaveOptions options, WrittenElsewhere elsewhere = {});
  Save(const Save&) = delete;
  Save& operator=(const Save&) = delete;

  [[nodiscard]] const SaveOptions& options() const { return options_; }
  [[nodiscard]] std::span<TensorToSave> tensors() { return to_save_; }

  /// Pins the parent, takes a lease, writes and commits. Call run() at most once.
  Pin run(const OpenStore& store, const Staged* staged = nullptr);
  /// As above, for a commit that has its parent and lease already.
  Pin run(const Parent& parent, const Staged* staged = nullptr);

 private:
  TensorTableBuilder table_of(const std::vector<NamedTensor>& tensors);

  Value state_;
  SaveOptions options_;
  WrittenElsewhere elsewhere_;
  std::vector<TensorToSave> to_save_;
  TensorTableBuilder tensors_;
  Bytes tree_;
  TensorTableBuilder attachments_{0};  ///< The attachments in `options_`.
};

}  // namespace ckptdb::engine
