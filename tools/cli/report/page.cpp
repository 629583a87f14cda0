#include "report/page.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <set>

#include "report/chart.hpp"
#include "report/heat_map.hpp"
#include "report/html.hpp"
#include "text.hpp"

namespace ckptdb::cli {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --ink: #1c2128; --dim: #59636e; --line: #dde2e7; --paper: #fff; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6edf3; --dim: #9ba5b0; --line: #333b45; --paper: #14181d; }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1100px; margin: 2em auto; padding: 0 1em; }
h1, figcaption, .legend { overflow-wrap: anywhere; }
h1 { font-size: 1.6em; margin-bottom: 0; } h2 { font-size: 1.2em; margin-top: 2em; }
p { color: var(--dim); } figure { margin: 0; } figcaption { font-weight: 600; }
.charts { display: grid; gap: 1.5em; grid-template-columns: repeat(auto-fill, minmax(min(100%, 400px), 1fr)); }
svg { overflow: visible; } svg text { font-size: 11px; fill: var(--dim); } .grid { stroke: var(--line); }
svg path { fill: none; stroke: currentColor; stroke-width: 1.5; } rect, circle { fill: currentColor; }
.tag line { stroke: var(--ink); stroke-dasharray: 3 3; opacity: .6; }
.tag text { fill: var(--ink); font-weight: 600; stroke: var(--paper); stroke-width: 3; paint-order: stroke; }
.c0 { color: #2f7fd1; } .c1 { color: #e08a1e; } .c2 { color: #2f9e6b; }
.c3 { color: #a866c9; } .c4 { color: #8a8f98; } .c5 { color: #b5a019; }
.legend i { display: inline-block; width: .9em; height: .9em; margin-left: 1em; vertical-align: -.1em;
  background: currentColor; }
.legend .ramp { width: 10em; margin: 0 .3em; } .legend span { display: inline-block; margin: 0 1em 0 -1em; }
.bad, .legend .bad { fill: #e5342f; background: #e5342f; } .same, .legend .same { background: var(--line); }
.wide { overflow-x: auto; } table { border-collapse: collapse; font-size: 13px; }
th { text-align: left; } .list { width: 100%; }
.list td, .list th { padding: .3em .6em; border-bottom: 1px solid var(--line); vertical-align: top; }
.list .number { text-align: right; white-space: nowrap; } .list .text { overflow-wrap: anywhere; min-width: 6em; }
.map th { font-weight: 400; font-size: 12px; padding: 0 .8em 0 0; max-width: 28em; overflow: hidden;
  text-overflow: ellipsis; white-space: nowrap; vertical-align: bottom; }
.map th + th { padding: 0 0 .3em; text-align: center; } .map span { writing-mode: vertical-rl; rotate: 180deg; }
.map td { min-width: 14px; width: 34px; border: 1px solid var(--paper); }
</style>)";

std::optional<double> number_in(const Property& property) {
  if (const auto* integer = std::get_if<std::int64_t>(&property)) {
    return static_cast<double>(*integer);
  }
  const auto* real = std::get_if<double>(&property);
  return real != nullptr ? std::optional(*real) : std::nullopt;
}

std::string tags_of(const SnapshotInfo& info) {
  return fmt::format("{}", fmt::join(info.tags, ", "));
}

class PageWriter {
 public:
  explicit PageWriter(const Report& report) : report_(report) {
    for (const SnapshotInfo& info : report.snapshots) {
      colours_.try_emplace(info.branch, colours_.size());
    }
  }

  [[nodiscard]] std::string render() const {
    std::uint64_t logical = 0;
    for (const auto& entry : report_.usage) {
      logical += entry.second.logical;
    }
    return fmt::format(
        "{0}<title>{1}</title></head><body>\n<h1>{1}</h1>\n<p>{2}, {3} in memory. The store takes "
        "{4}.</p>\n{5}"
        "<h2>Metrics</h2>\n{6}<h2>Bytes per snapshot</h2>\n{7}<h2>How far each layer "
        "moved</h2>\n{8}"
        "<h2>Snapshots</h2>\n{9}</body></html>\n",
        kHead, escaped(report_.store), counted(report_.snapshots.size(), "snapshot"),
        readable_size(logical), readable_size(report_.bytes_on_disk), legend(), metrics(), bytes(),
        layer_changes(), snapshots());
  }

 private:
  [[nodiscard]] std::string legend() const {
    std::string html;
    for (const auto& [branch, colour] : colours_) {
      html += fmt::format(R"(<span><i class="c{}"></i> <bdi>{}</bdi></span> )", colour % kColours,
                          escaped(branch));
    }
    return colours_.size() > 1 ? R"(<p class="legend">)" + html + "</p>\n" : "";
  }

  [[nodiscard]] std::string metrics() const {
    constexpr std::size_t kMostCharts = 60;
    std::set<std::string> names;
    for (const SnapshotInfo& info : report_.snapshots) {
      for (const auto& [name, value] : info.properties) {
        if (number_in(value) && !name.starts_with("ckptdb.")) {
          names.insert(name);
        }
      }
    }
    std::string html;
    auto name = names.begin();
    for (std::size_t count = 0; count < std::min(kMostCharts, names.size()); ++count) {
      html += chart_of(*name++);
    }
    return names.empty()
               ? "<p>No snapshot has a number among its properties.</p>\n"
               : fmt::format(
                     "<p>A dashed line marks a tag, and a red dot marks NaN or infinity.</p><div "
                     "class=\"charts\">{}</div>{}\n",
                     html,
                     name == names.end() ? ""
                                         : fmt::format("<p>These are the first {} of {}.</p>",
                                                       kMostCharts, names.size()));
  }

  /// By step, unless a snapshot that has the metric has no step.
  [[nodiscard]] std::string chart_of(const std::string& metric) const {
    std::vector<std::pair<const SnapshotInfo*, double>> found;
    for (const SnapshotInfo& info : report_.snapshots) {
      const auto property = info.properties.find(metric);
      if (const auto value =
              property != info.properties.end() ? number_in(property->second) : std::nullopt) {
        found.emplace_back(&info, *value);
      }
    }
    const bool by_step =
        std::ranges::all_of(found, [](const auto& each) { return each.first->step.has_value(); });
    std::vector<Series> all;
    std::map<std::string, std::size_t> latest;
    for (const auto& [info, value] : found) {
      const double x = by_step ? static_cast<double>(*info->step) : static_cast<double>(info->id);
      // After a rollback the steps start again, and so does the line.
      if (!latest.contains(info->branch) || all[latest[info->branch]].points.back().x > x) {
        latest[info->branch] = all.size();
        all.push_back({info->branch, colours_.at(info->branch)});
      }
      all[latest[info->branch]].points.push_back(
          {x, value, note_on(*info, readable_number(value))});
    }
    std::vector<Mark> marks;
    for (const SnapshotInfo& info : report_.snapshots) {
      if (!info.tags.empty() && (info.step || !by_step)) {
        marks.push_back({by_step ? static_cast<double>(*info.step) : static_cast<double>(info.id),
                         tags_of(info)});
      }
    }
    return line_chart(metric, by_step ? "step" : "snapshot", all, marks);
  }

  static std::string note_on(const SnapshotInfo& info, const std::string& value) {
    return fmt::format("snapshot {}{}: {}", info.id,
                       info.step ? ", step " + or_dash(info.step) : "", value);
  }

  [[nodiscard]] SnapshotUsage usage_of(const SnapshotInfo& info) const {
    return report_.usage.contains(info.id) ? report_.usage.at(info.id) : SnapshotUsage();
  }

  [[nodiscard]] std::string bytes() const {
    std::vector<Bar> written;
    std::vector<Bar> added;
    for (const SnapshotInfo& info : report_.snapshots) {
      const auto bar_of = [&](std::uint64_t size) {
        return Bar{std::to_string(info.id), size, colours_.at(info.branch),
                   note_on(info, readable_size(size)), tags_of(info)};
      };
      written.push_back(bar_of(info.bytes_written));
      added.push_back(bar_of(usage_of(info).added));
    }
    return fmt::format("<div class=\"charts\">{}{}</div>\n",
                       bar_chart("Written by its commit", written),
                       bar_chart("Stored now, for what it adds", added));
  }

  [[nodiscard]] std::string layer_changes() const {
    const std::string branch = "<bdi>" + escaped(report_.mapped_branch) + "</bdi>";
    if (report_.layer_changes.layers.empty()) {
      return fmt::format("<p>The branch {} has no two snapshots with tensors to compare.</p>\n",
                         branch);
    }
    return fmt::format(
        "<p>On the branch {}: the norm of the change since the column before, over the norm of the "
        "layer.</p>\n{}",
        branch, heat_map(report_.layer_changes));
  }

  [[nodiscard]] std::string snapshots() const {
    constexpr std::string_view kRow =
        R"(<tr><{0} class="number">{1}</{0}><{0} class="number">{2}</{0}><{0} class="text">{3}</{0}>)"
        R"(<{0} class="number">{4}</{0}><{0} class="number">{5}</{0}><{0} class="number">{6}</{0}>)"
        R"(<{0} class="text">{7}</{0}><{0} class="text">{8}</{0}></tr>)"
        "\n";
    std::string html = fmt::format(kRow, "th", "Id", "Step", "Branch", "Time", "In memory", "Adds",
                                   "Refs", "Properties");
    for (const SnapshotInfo& info : report_.snapshots) {
      html += fmt::format(kRow, "td", info.id, or_dash(info.step), escaped(info.branch),
                          readable_time(info), readable_size(usage_of(info).logical),
                          readable_size(usage_of(info).added),
                          escaped(readable_refs(info, report_.heads)),
                          escaped(readable_properties(info.properties)));
    }
    return R"(<div class="wide"><table class="list">)" + html + "</table></div>\n";
  }

  const Report& report_;
  std::map<std::string, std::size_t> colours_;
};

}  // namespace

std::string render_page(const Report& report) { return PageWriter(report).render(); }

}  // namespace ckptdb::cli
