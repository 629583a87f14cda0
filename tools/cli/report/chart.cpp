#include "report/chart.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "report/html.hpp"
#include "text.hpp"

namespace ckptdb::cli {
namespace {

constexpr double kLeft = 66;
constexpr double kRight = 440;
constexpr double kTop = 14;
constexpr double kBottom = 190;

/// Maps values to a stretch of the picture, with round numbers at its ticks.
class Axis {
 public:
  Axis(double from, double to) : from_(from), to_(to) {}

  void include(double value) {
    constexpr double kLargest = 1e300;  // So that no span overflows.
    if (std::isfinite(value)) {
      least_ = std::min(least_, std::clamp(value, -kLargest, kLargest));
      greatest_ = std::max(greatest_, std::clamp(value, -kLargest, kLargest));
    }
  }

  /// Widens it to whole ticks, and returns them.
  std::vector<double> ticks(double finest = 1e-300) {
    if (least_ > greatest_) {
      least_ = greatest_ = 0;
    }
    const double size = std::max(std::abs(least_), std::abs(greatest_));
    const double span = greatest_ - least_ > size * 1e-5 ? greatest_ - least_ : size > 0 ? size : 1;
    const double unit = std::pow(10, std::floor(std::log10(std::max(span / 5, finest))));
    const double rough = span / 5 / unit;
    const double gap = unit * (rough <= 1 ? 1 : rough <= 2 ? 2 : rough <= 5 ? 5 : 10);
    const double first = std::floor(least_ / gap);
    const int count = std::max(1, static_cast<int>(std::ceil(greatest_ / gap) - first));
    std::vector<double> values;
    for (int tick = 0; tick <= count; ++tick) {
      values.push_back((first + tick) * gap);
    }
    least_ = values.front();
    greatest_ = values.back();
    return values;
  }

  [[nodiscard]] double place(double value) const {
    return from_ + (to_ - from_) * std::clamp((value - least_) / (greatest_ - least_), 0.0, 1.0);
  }

 private:
  double from_;
  double to_;
  double least_ = std::numeric_limits<double>::infinity();
  double greatest_ = -std::numeric_limits<double>::infinity();
};

std::string grid_lines(Axis& y, double finest, const std::function<std::string(double)>& label) {
  std::string svg;
  for (const double tick : y.ticks(finest)) {
    svg += fmt::format(R"(<line class="grid" x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>)"
                       R"(<text x="{3}" y="{4:.1f}" text-anchor="end">{5}</text>)",
                       kLeft, kRight, y.place(tick), kLeft - 6, y.place(tick) + 4, label(tick));
  }
  return svg;
}

std::string below_axis(double x, const std::string& text, int row = 1) {
  return fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x,
                     kBottom + 16 * row, escaped(text));
}

std::string figure(const std::string& title, const std::string& x_title, const std::string& svg) {
  return fmt::format(
      R"(<figure><figcaption>{0}</figcaption>)"
      R"(<svg viewBox="0 0 464 230" role="img" aria-label="{0}">{1}{2}</svg></figure>)"
      "\n",
      escaped(title), svg, below_axis((kLeft + kRight) / 2, x_title, 2));
}

std::string draw(const Series& series, const Axis& x, const Axis& y) {
  constexpr std::size_t kMostDots = 200;
  std::string path;
  std::string dots;
  bool is_joined = false;
  for (const Point& point : series.points) {
    const bool is_finite = std::isfinite(point.y);
    const double height = is_finite ? y.place(point.y) : kTop;
    if (is_finite) {
      path += fmt::format("{}{:.1f} {:.1f}", is_joined ? "L" : "M", x.place(point.x), height);
    }
    if (!is_finite || series.points.size() <= kMostDots) {
      dots += fmt::format(R"(<circle{} cx="{:.1f}" cy="{:.1f}" r="3"><title>{}</title></circle>)",
                          is_finite ? "" : R"( class="bad")", x.place(point.x), height,
                          escaped(point.note));
    }
    is_joined = is_finite;
  }
  return fmt::format(R"(<g class="c{}"><path d="{}"><title>{}</title></path>{}</g>)",
                     series.colour % kColours, path, escaped(series.name), dots);
}

/// `marks` are at places in the picture. Labels point to the middle, and take turns on a few rows
/// so that neighbours do not overlap.
std::string draw(std::vector<Mark> marks) {
  constexpr std::size_t kRows = 4;
  constexpr std::size_t kLongestLabel = 24;
  std::ranges::stable_sort(marks, {}, &Mark::x);
  std::string svg;
  std::size_t row = 0;
  for (const auto& [x, tags] : marks) {
    const bool is_on_the_left = x < (kLeft + kRight) / 2;
    svg += fmt::format(
        R"(<g class="tag"><title>{0}</title><line x1="{1:.1f}" x2="{1:.1f}" y1="{2}" y2="{3}"/>)"
        R"(<text x="{4:.1f}" y="{5}" text-anchor="{6}">{7}</text></g>)",
        escaped(tags), x, kTop - 12, kBottom, x + (is_on_the_left ? 4 : -4),
        kTop - 3 + 13 * static_cast<double>(row++ % kRows), is_on_the_left ? "start" : "end",
        escaped(cut_short(tags, kLongestLabel)));
  }
  return svg;
}

}  // namespace

std::string line_chart(const std::string& title, const std::string& x_title,
                       const std::vector<Series>& all, const std::vector<Mark>& marks) {
  Axis x(kLeft, kRight);
  Axis y(kBottom, kTop);
  for (const Series& series : all) {
    for (const Point& point : series.points) {
      x.include(point.x);
      y.include(point.y);
    }
  }
  for (const Mark& mark : marks) {
    x.include(mark.x);
  }
  std::string svg = grid_lines(y, 1e-300, [](double tick) { return readable_number(tick, 7); });
  for (const double tick : x.ticks(1)) {
    svg += below_axis(x.place(tick), readable_number(tick, 9));
  }
  for (const Series& series : all) {
    svg += draw(series, x, y);
  }
  std::vector<Mark> placed = marks;
  for (Mark& mark : placed) {
    mark.x = x.place(mark.x);
  }
  return figure(title, x_title, svg + draw(std::move(placed)));
}

std::string bar_chart(const std::string& title, const std::vector<Bar>& bars) {
  constexpr std::size_t kMostLabels = 10;
  Axis y(kBottom, kTop);
  y.include(0);
  for (const Bar& bar : bars) {
    y.include(static_cast<double>(bar.bytes));
  }
  std::string svg =
      grid_lines(y, 1, [](double tick) { return readable_size(static_cast<std::uint64_t>(tick)); });
  const double width = (kRight - kLeft) / static_cast<double>(bars.size());
  std::vector<Mark> marks;
  for (std::size_t at = 0; at < bars.size(); ++at) {
    const double left = kLeft + width * static_cast<double>(at);
    const double top = std::min(kBottom - 1, y.place(static_cast<double>(bars[at].bytes)));
    svg += fmt::format(R"(<rect class="c{}" x="{:.2f}" y="{:.1f}" width="{:.2f}" height="{:.1f}">)"
                       "<title>{}</title></rect>",
                       bars[at].colour % kColours, left + width / 10, top,
                       std::max(0.5, width * 0.8), kBottom - top, escaped(bars[at].note));
    if (!bars[at].tags.empty()) {
      marks.push_back({left + width / 2, bars[at].tags});
    }
    if (at % ((bars.size() + kMostLabels - 1) / kMostLabels) == 0) {
      svg += below_axis(left + width / 2, bars[at].label);
    }
  }
  return figure(title, "snapshot", svg + draw(std::move(marks)));
}

}  // namespace ckptdb::cli
