#pragma once

// Writes a snapshot's weights as one safetensors file, or as shards with an index. Constructing the
// writer plans every file, and so refuses what they cannot hold before any is written.

#include <cstdint>
#include <string>
#include <vector>

#include "common/flat_tensors.hpp"
#include "common/staging.hpp"
#include "safetensors/header.hpp"

namespace ckptdb::formats::safetensors {

/// What a file's header says of the snapshot, from its properties.
[[nodiscard]] Metadata metadata_of(const Snapshot& snapshot);

class WeightsWriter {
 public:
  enum class Layout : std::uint8_t {
    OneFile,       ///< `name` is the file's.
    Shards,        ///< `name` is the index's, <stem>.safetensors.index.json.
    ShardsIfLarge  ///< `name` is <stem>.safetensors, which becomes shards past `shard_bytes`.
  };

  /// For the tensors that the options select.
  WeightsWriter(const Snapshot& snapshot, const ExportOptions& options, const std::string& name,
                Layout layout);
  /// For these tensors of the snapshot.
  WeightsWriter(const Snapshot& snapshot, const ExportOptions& options, const std::string& name,
                Layout layout, std::vector<FlatTensor> tensors, const Metadata& metadata);

  /// In the order that they are written, which has the index last.
  [[nodiscard]] std::vector<std::string> file_names() const;

  void write(Staging& staging) const;

 private:
  struct Shard {
    std::string file_name;
    std::string header;
    std::vector<FlatTensor> tensors;
  };

  [[nodiscard]] std::string encode_index() const;

  const Snapshot& snapshot_;
  const Progress& progress_;
  std::vector<Shard> shards_;
  std::string index_name_;  ///< Empty if there is no index.
  std::uint64_t total_bytes_ = 0;
};

}  // namespace ckptdb::formats::safetensors
