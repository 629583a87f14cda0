#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "ckptdb/snapshot_info.hpp"
#include "ckptdb/value.hpp"
#include "format/envelope.hpp"
#include "format/tensor_table.hpp"

namespace ckptdb::engine {

struct SegmentUse {
  std::uint64_t size = 0;  ///< Of the whole file.
  std::uint64_t used = 0;  ///< By this snapshot.
};

using SegmentUses = std::map<SegmentId, SegmentUse>;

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

[[nodiscard]] Bytes encode_manifest_header(const Uuid& store, const SnapshotInfo& summary,
                                           const ManifestSections& sections);

/// An open manifest. It reads the header at once and the rest on demand. Safe for many threads.
class Manifest {
 public:
  explicit Manifest(File file);

  [[nodiscard]] const File& file() const { return file_; }
  [[nodiscard]] const Uuid& store() const { return fields_.store; }
  /// The snapshot as it was committed: no id, and only the tag that the commit set.
  [[nodiscard]] const SnapshotInfo& summary() const { return fields_.summary; }
  [[nodiscard]] const TensorTable& tensors() const { return tensors_; }
  [[nodiscard]] const TensorTable& attachments() const { return attachments_; }

  [[nodiscard]] Value read_tree() const;
  [[nodiscard]] SegmentUses read_segments() const;

 private:
  struct Fields {
    std::uint64_t header_size;
    Uuid store;
    ManifestSections sections;
    SnapshotInfo summary;
  };

  static Fields read_fields(const File& file);

  File file_;
  Fields fields_;
  TensorTable tensors_;
  TensorTable attachments_;
};

}  // namespace ckptdb::engine
