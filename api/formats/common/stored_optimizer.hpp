#pragma once

// Reads an optimizer that a snapshot holds in the training layout, for export to a format with a
// layout of its own. A missing or malformed entry throws Unsupported.

#include <string>
#include <vector>

#include "common/nodes.hpp"

namespace ckptdb::formats {

class StoredOptimizer {
 public:
  /// A group's options, or a parameter's state.
  struct Record {
    const ExportView* snapshot;
    std::string name;
    Value entries;

    /// Null if it is missing or none.
    [[nodiscard]] const Value* find(std::string_view key) const;
    /// `item` picks from a tuple.
    [[nodiscard]] double number(std::string_view key, std::optional<std::size_t> item = {}) const;
    [[nodiscard]] bool is_set(std::string_view key) const {
      return find(key) != nullptr && number(key) != 0;
    }
    [[nodiscard]] const TensorInfo& tensor(std::string_view key) const;
    [[nodiscard]] bool is_empty() const { return children_in(entries).empty(); }
  };
  struct Parameter {
    std::string name;
    std::size_t group;
    Record state;  ///< Empty if it has never stepped.
  };

  [[nodiscard]] static bool is_one(const Value& tree);
  /// `tree` is what `snapshot`, which must outlive this, has at `root`.
  StoredOptimizer(const ExportView& snapshot, const Value& tree, const std::string& root);

  std::string class_name;
  std::vector<Record> groups;
  std::vector<Parameter> parameters;  ///< Group by group.
};

/// The name of the tensor that an optimizer knows as `parameter`.
[[nodiscard]] inline std::string name_of_parameter(const std::string& parameter) {
  return child_name(kModelKey, part_of_key(parameter));
}

}  // namespace ckptdb::formats
