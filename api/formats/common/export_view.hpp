#pragma once

// A snapshot as an export sees it: with its floating-point tensors cast, if a dtype was asked for.
// Converters read nothing else, so every format casts in the same way.

#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "ckptdb/snapshot.hpp"

namespace ckptdb::formats {

/// Its calls are those of Snapshot. Copies are cheap.
class ExportView {
 public:
  /// Tensors that a cast would spoil keep their dtypes. Throws InvalidArgument for a dtype that
  /// nothing can be cast to.
  explicit ExportView(Snapshot snapshot, std::optional<DType> dtype = std::nullopt);

  [[nodiscard]] std::optional<DType> cast_to() const { return dtype_; }
  [[nodiscard]] ExportView without_cast() const { return ExportView(stored_); }

  [[nodiscard]] const SnapshotInfo& info() const { return stored_.info(); }
  [[nodiscard]] std::vector<std::string> names() const { return stored_.names(); }
  [[nodiscard]] TensorInfo tensor(std::string_view name) const {
    return cast(stored_.tensor(name));
  }
  [[nodiscard]] Value tree(const Selection& selection = {}) const;

  // Each of these throws Unsupported for a value that is too large for its new dtype.
  void read(std::string_view name, const Slice& slice, std::span<std::byte> out) const;
  void stream(std::string_view name, const Snapshot::Sink& sink) const;
  /// The tensor's row-major bytes, for reads of whole items.
  [[nodiscard]] ByteSource source_of(const std::string& name) const;

  [[nodiscard]] std::vector<std::string> attachments() const { return stored_.attachments(); }
  [[nodiscard]] Bytes attachment(std::string_view name) const { return stored_.attachment(name); }
  [[nodiscard]] std::uint64_t attachment_size(std::string_view name) const {
    return stored_.attachment_size(name);
  }
  void stream_attachment(std::string_view name, const Snapshot::Sink& sink) const {
    stored_.stream_attachment(name, sink);
  }

 private:
  [[nodiscard]] TensorInfo cast(TensorInfo tensor) const;
  [[nodiscard]] Value cast(const Value& node) const;

  Snapshot stored_;
  std::optional<DType> dtype_;
  std::shared_ptr<const std::unordered_set<std::string>> exempt_;  ///< Set along with `dtype_`.
};

}  // namespace ckptdb::formats
