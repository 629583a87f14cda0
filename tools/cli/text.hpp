#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ckptdb/snapshot_info.hpp"

// Output for people.
namespace ckptdb::cli {

/// "512 B", "1.49 GB".
[[nodiscard]] std::string readable_size(std::uint64_t bytes);

/// "1 tensor", "2 tensors".
[[nodiscard]] std::string counted(std::uint64_t count, std::string_view noun);

/// In local time, to the second.
[[nodiscard]] std::string readable_time(const SnapshotInfo& info);

/// "loss=0.25 note=warm", with long values cut short.
[[nodiscard]] std::string readable_properties(const Properties& properties);

/// Prints aligned columns. Every cell is made printable first.
class Table {
 public:
  enum class Align : std::uint8_t { Left, Right };
  struct Column {
    std::string title;
    Align align = Align::Left;
  };

  explicit Table(std::vector<Column> columns);

  void add(std::vector<std::string> row);
  void print() const;

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace ckptdb::cli
