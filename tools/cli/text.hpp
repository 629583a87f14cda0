#pragma once

// Formats sizes, numbers, times and tables for people. Names come from stores and may hold control
// characters, so a table makes every cell printable.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckptdb/snapshot_info.hpp"
#include "ckptdb/tensor.hpp"

namespace ckptdb::cli {

/// "512 B", "1.49 GB".
[[nodiscard]] std::string readable_size(std::uint64_t bytes);

/// "1 tensor", "2 tensors".
[[nodiscard]] std::string counted(std::uint64_t count, std::string_view noun);

[[nodiscard]] std::string readable_number(double number, int digits = 6);
/// "12.5%". Only none is "0%", and only all is "100%".
[[nodiscard]] std::string readable_share(std::uint64_t part, std::uint64_t whole);
/// "float32 [768, 3]".
[[nodiscard]] std::string readable_type(const TensorInfo& tensor);
/// "main, tag:best".
[[nodiscard]] std::string readable_refs(const SnapshotInfo& info,
                                        const std::map<std::string, SnapshotId>& heads);
/// With "..." in place of what passes so many letters.
[[nodiscard]] std::string cut_short(const std::string& text, std::size_t letters);

template <typename T>
[[nodiscard]] std::string or_dash(const std::optional<T>& number) {
  return number ? std::to_string(*number) : "-";
}

/// In local time, to the second.
[[nodiscard]] std::string readable_time(const SnapshotInfo& info);

/// "loss=0.25 note=warm", with long values cut short.
[[nodiscard]] std::string readable_properties(const Properties& properties);

class Table {
 public:
  enum class Align : std::uint8_t { Left, Right };
  static constexpr Align kRight = Align::Right;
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
