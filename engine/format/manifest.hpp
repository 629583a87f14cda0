#pragma once

// The manifest file, which is one snapshot: its summary, its state tree, its tensors and the
// segments that they need. A manifest never changes, and depends on no other manifest.

#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "ckptdb/snapshot_info.hpp"
#include "ckptdb/value.hpp"
#include "codec/bytes.hpp"
#include "format/envelope.hpp"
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

void encode_segment_uses(ByteWriter& out, const SegmentUses& segments);
[[nodiscard]] SegmentUses decode_segment_uses(ByteReader& in);

/// Adds the extents of `table`, unless it is null, and of the layers of `pages` to `uses`.
void count_uses(SegmentUses& uses, const StoredTable* table, std::span<const Page> pages);

struct ManifestSections {
  Section tree;
  Section tensors;
  Section attachments;
  Section segments;
};

/// All of a manifest but its header, which may have to be written again with another parent.
struct ManifestBody {
  Bytes bytes;
  ManifestSections sections;
};

/// `tree` comes from encode_tree(), and both tables are sorted by name.
[[nodiscard]] ManifestBody encode_manifest_body(ByteView tree,
                                                std::span<const TensorRecord> tensors,
                                                std::span<const TensorRecord> attachments,
                                                const SegmentUses& segments);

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
  explicit Manifest(File file);

  [[nodiscard]] const File& file() const { return file_; }
  [[nodiscard]] const Uuid& store() const { return fields_.store; }
  /// The snapshot as it was committed: no id, and only the tag that the commit set.
  [[nodiscard]] const SnapshotInfo& summary() const { return fields_.summary; }
  [[nodiscard]] const CommitEffects& effects() const { return fields_.effects; }
  [[nodiscard]] const TensorTable& tensors() const { return tensors_; }
  [[nodiscard]] const TensorTable& attachments() const { return attachments_; }

  /// The tensors, and then the attachments.
  [[nodiscard]] std::vector<const TensorRecord*> records() const;
  [[nodiscard]] Value read_tree() const;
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

  static Fields read_fields(const File& file);

  File file_;
  Fields fields_;
  TensorTable tensors_;
  TensorTable attachments_;
};

}  // namespace ckptdb::engine
