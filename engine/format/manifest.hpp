#pragma once

// The manifest file, which is one snapshot: its summary, its state tree, its tensors and the
// segments that they need. A manifest never changes, and depends on no other manifest.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "ckptdb/snapshot_info.hpp"
#include "ckptdb/value.hpp"
#include "codec/bytes.hpp"
#include "format/envelope.hpp"
#include "format/part_table.hpp"
#include "format/subtree_table.hpp"
#include "format/tensor_table.hpp"

namespace ckptdb::engine {

// A summary is a SnapshotInfo without its id, which is chosen after the manifest is written.

/// The encoded size does not depend on `bytes_written`.
void encode_summary(ByteWriter& out, const SnapshotInfo& info);

[[nodiscard]] SnapshotInfo decode_summary(ByteReader& in);

struct SegmentUse {
  std::uint64_t size = 0;  ///< The size of the whole segment.
  std::uint64_t used = 0;  ///< The bytes that this snapshot needs.
};

using SegmentUses = std::map<SegmentId, SegmentUse>;

using SegmentSizes = std::map<SegmentId, std::uint64_t>;

void encode_segment_uses(ByteWriter& out, const SegmentUses& segments);
[[nodiscard]] SegmentUses decode_segment_uses(ByteReader& in);

/// What reading some pages takes.
struct PageNeeds {
  SegmentUses segments{};
  bool has_coded_patches = false;  ///< Whether the pages need kCodedPatchesFeature.

  /// Adds the extents of `table`, unless it is null, and of `pages`. Sets no segment's size.
  void count(const StoredTable* table, std::span<const Page> pages);
  void add(const PageNeeds& other);
  void set_sizes(const std::function<std::uint64_t(SegmentId)>& size_of);
};

/// What one writer of a commit in parts wrote or shared, and the segments that its boxes need.
struct Part {
  PartBoxes boxes;
  SegmentUses segments;
};

/// What a manifest's header says of its body.
struct ManifestSections {
  Section tree;
  Section tensors;
  Section attachments;
  Section segments;
  std::optional<Section> subtrees{};  ///< The directory of a large tree's SubtreeTable.
  std::optional<Section> parts{};     ///< The directory of a PartTable.
  bool has_coded_patches = false;
};

/// All of a manifest but its header, which may have to be written again with another parent.
struct ManifestBody {
  Bytes bytes;
  ManifestSections sections;
};

/// `tree` comes from encode_tree(), and both tables are sorted by name. Any `parts` get a
/// PartTable.
[[nodiscard]] ManifestBody encode_manifest_body(ByteView tree,
                                                std::span<const TensorRecord> tensors,
                                                std::span<const TensorRecord> attachments,
                                                const PageNeeds& needs,
                                                std::span<const Part> parts = {});

/// What a commit did besides making its snapshot.
struct CommitEffects {
  bool moves_branch = true;  ///< False for a copy that goes behind the head of its branch.
  /// Counts the saves on the snapshot's branch, and so says which pages this save scrubbed.
  std::optional<std::uint64_t> scrub_turn{};
};

[[nodiscard]] Bytes encode_manifest_header(const Uuid& store, const SnapshotInfo& summary,
                                           const ManifestSections& sections,
                                           const CommitEffects& effects);

/// An open manifest. The header is read at once and the rest on demand. Safe for many threads.
class Manifest {
 public:
  explicit Manifest(std::unique_ptr<const Readable> file);
  explicit Manifest(File file) : Manifest(std::make_unique<const File>(std::move(file))) {}

  [[nodiscard]] const Readable& file() const { return *file_; }
  /// Null for a manifest in a bucket.
  [[nodiscard]] const File* local_file() const { return dynamic_cast<const File*>(file_.get()); }
  [[nodiscard]] const Uuid& store() const { return fields_.store; }
  /// The snapshot as it was committed: no id, and only the tag that the commit set.
  [[nodiscard]] const SnapshotInfo& summary() const { return fields_.summary; }
  [[nodiscard]] const CommitEffects& effects() const { return fields_.effects; }
  [[nodiscard]] bool has_coded_patches() const { return fields_.sections.has_coded_patches; }
  [[nodiscard]] const TensorTable& tensors() const { return tensors_; }
  [[nodiscard]] const TensorTable& attachments() const { return attachments_; }

  /// The tensors, and then the attachments.
  [[nodiscard]] std::vector<const TensorRecord*> records() const;
  [[nodiscard]] Value read_tree() const;
  /// The node named `root`, or a small part of the tree that should hold it, and that part's name.
  /// Nothing if only the whole tree can tell.
  [[nodiscard]] std::optional<std::pair<std::string, Value>> read_subtree(
      std::string_view root) const;
  /// Nothing if the manifest has no table of parts, or no part with this key.
  [[nodiscard]] std::optional<Part> read_part(const PartKey& key) const;
  /// Throws Corruption if any of the table of subtrees, or of the table of parts, is damaged.
  void check_optional_tables() const;
  /// The state tree as encode_tree() wrote it.
  [[nodiscard]] Bytes read_encoded_tree() const;
  [[nodiscard]] SegmentUses read_segments() const;
  /// The whole file, with its header changed to belong to `store`.
  [[nodiscard]] Bytes encode_for(const Uuid& store) const;

 private:
  struct Fields {
    std::uint64_t header_size;
    Uuid store;
    ManifestSections sections;
    SnapshotInfo summary;
    CommitEffects effects;
  };

  static Fields read_fields(const Readable& file);
  [[nodiscard]] Part read_part(const PartEntry& entry) const;

  std::unique_ptr<const Readable> file_;
  Fields fields_;
  TensorTable tensors_;
  TensorTable attachments_;
  std::optional<SubtreeTable> subtrees_;
  std::optional<PartTable> parts_;
};

}  // namespace ckptdb::engine
