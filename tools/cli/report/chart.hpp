#pragma once

// Draws the report's line and bar charts as SVG, in the styles of the report's page. Callers pass
// plain text, which is escaped here.

#include <cstdint>
#include <string>
#include <vector>

namespace ckptdb::cli {

/// The page has a class "cN" for each. Any number stands for one of them.
inline constexpr std::size_t kColours = 6;

struct Point {
  double x;
  double y;          ///< One that is not finite is marked at the top.
  std::string note;  ///< Shown under the pointer.
};

struct Series {
  std::string name;
  std::size_t colour;
  std::vector<Point> points{};
};

/// A line across a chart, with the tags of the snapshot that is there.
struct Mark {
  double x;
  std::string tags;
};

[[nodiscard]] std::string line_chart(const std::string& title, const std::string& x_title,
                                     const std::vector<Series>& all,
                                     const std::vector<Mark>& marks);

struct Bar {
  std::string label;
  std::uint64_t bytes;
  std::size_t colour;
  std::string note;
  std::string tags;
};

[[nodiscard]] std::string bar_chart(const std::string& title, const std::vector<Bar>& bars);

}  // namespace ckptdb::cli
