#include "text.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <utility>

#include "ckptdb/error.hpp"

namespace ckptdb::cli {
namespace {

/// The columns that fmt gives `text` when it pads it: wide characters take two.
std::size_t width_of(const std::string& text) {
  const std::size_t ample = 2 * text.size();
  return ample - (fmt::formatted_size("{:{}}", text, ample) - text.size());
}

std::string readable(double number) { return readable_number(number); }

template <typename T>
std::string readable(const T& value) {
  return fmt::format("{}", value);
}

template <typename T>
std::string readable(const std::vector<T>& items) {
  std::vector<std::string> texts;
  texts.reserve(items.size());
  for (const T& item : items) {
    texts.push_back(readable(item));
  }
  return fmt::format("[{}]", fmt::join(texts, ","));
}

}  // namespace

std::string readable_size(std::uint64_t bytes) {
  constexpr std::array kUnits{"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto size = static_cast<double>(bytes);
  const auto* unit = kUnits.begin();
  for (; size >= 999.5; ++unit) {
    size /= 1000;
  }
  return fmt::format("{:.3g} {}", size, *unit);
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string readable_number(double number, int digits) {
  return std::isnan(number) ? "nan" : fmt::format("{:.{}g}", number, digits);
}

std::string readable_share(std::uint64_t part, std::uint64_t whole) {
  const double percent =
      100 * static_cast<double>(part) / static_cast<double>(std::max<std::uint64_t>(whole, 1));
  if (part > 0 && part < whole && (percent < 0.01 || percent > 99.9)) {
    return percent < 1 ? "<0.01%" : ">99.9%";
  }
  return percent >= 100 ? fmt::format("{:.0f}%", percent) : fmt::format("{:.3g}%", percent);
}

std::string readable_type(const TensorInfo& tensor) {
  return fmt::format("{} [{}]", dtype_name(tensor.dtype), fmt::join(tensor.shape, ", "));
}

std::string readable_refs(const SnapshotInfo& info,
                          const std::map<std::string, SnapshotId>& heads) {
  std::vector<std::string> refs;
  for (const auto& [branch, head] : heads) {
    if (head == info.id) {
      refs.push_back(branch);
    }
  }
  for (const std::string& tag : info.tags) {
    refs.push_back("tag:" + tag);
  }
  return fmt::format("{}", fmt::join(refs, ", "));
}

std::string cut_short(const std::string& text, std::size_t letters) {
  const std::string start = fmt::format("{:.{}}", text, letters);
  return start.size() < text.size() ? start + "..." : text;
}

std::string readable_time(const SnapshotInfo& info) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(info.time);
  std::tm local{};
  ::localtime_r(&seconds, &local);
  return fmt::format("{:%F %T}", local);
}

std::string readable_properties(const Properties& properties) {
  std::vector<std::string> pairs;
  for (const auto& [name, value] : properties) {
    const std::string whole = std::visit([](const auto& each) { return readable(each); }, value);
    pairs.push_back(name + "=" + cut_short(whole, 40));
  }
  return fmt::format("{}", fmt::join(pairs, " "));
}

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)), rows_(1) {
  for (const Column& column : columns_) {
    rows_[0].push_back(column.title);
  }
}

void Table::add(std::vector<std::string> row) {
  std::ranges::transform(row, row.begin(), printable);
  rows_.push_back(std::move(row));
}

void Table::print() const {
  std::vector<std::size_t> widths(columns_.size());
  for (const auto& row : rows_) {
    for (std::size_t at = 0; at < widths.size(); ++at) {
      widths[at] = std::max(widths[at], width_of(row[at]));
    }
  }
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t at = 0; at < widths.size(); ++at) {
      const std::string padding(widths[at] - width_of(row[at]), ' ');
      line += columns_[at].align == Align::Left ? row[at] + padding : padding + row[at];
      line += "  ";
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace ckptdb::cli
