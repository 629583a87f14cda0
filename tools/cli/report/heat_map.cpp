#include "report/heat_map.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "report/html.hpp"
#include "text.hpp"

namespace ckptdb::cli {
namespace {

/// Colours relative changes by their logarithm, from the least of them to the greatest.
class ColourScale {
 public:
  explicit ColourScale(const LayerChanges& layer_changes) {
    for (const LayerChanges::Layer& layer : layer_changes.layers) {
      for (const auto& change : layer.changes) {
        if (const double size = change.value_or(Change()).relative(); std::isnormal(size)) {
          least_ = least_ == 0 ? size : std::min(least_, size);
          greatest_ = std::max(greatest_, size);
        }
      }
    }
    least_ = std::min(least_, greatest_ / 10);  // So that noise does not span the whole scale.
  }

  [[nodiscard]] std::string of(double size) const {
    const double share =
        size < greatest_ ? std::log(std::max(size, least_) / least_) / std::log(greatest_ / least_)
                         : 1;
    return colour_at(std::isfinite(share) ? share : 0);
  }

  [[nodiscard]] std::string legend() const {
    return fmt::format(
        R"(<p class="legend">{} <i class="ramp" style="background:linear-gradient(90deg,{},{},{});">)"
        R"(</i> {} <i class="same"></i> unchanged <i class="bad"></i> new NaN or infinity. Blank: not in both.</p>)",
        readable_number(least_, 2), colour_at(0), colour_at(0.5), colour_at(1),
        readable_number(greatest_, 2));
  }

 private:
  static std::string colour_at(double share) {
    return fmt::format("hsl({:.0f} 70% {:.0f}%)", 175 + 60 * share, 86 - 60 * share);
  }

  double least_ = 0;
  double greatest_ = 0;
};

std::string heat_cell(const std::optional<Change>& change, const std::string& when,
                      const ColourScale& scale) {
  if (!change) {
    return fmt::format(R"(<td title="{}: not in both"></td>)", when);
  }
  if (change->changed == 0) {
    return fmt::format(R"(<td class="same" title="{}: unchanged"></td>)", when);
  }
  const std::string warning = warning_of(*change);
  return fmt::format(R"(<td {} title="{}: moved {}, in {} of its elements{}"></td>)",
                     warning.empty()
                         ? fmt::format(R"(style="background:{}")", scale.of(change->relative()))
                         : R"(class="bad")",
                     when, readable_number(change->relative(), 3),
                     escaped(readable_share(change->changed, change->items)),
                     warning.empty() ? "" : "; " + warning);
}

}  // namespace

std::string heat_map(const LayerChanges& layer_changes) {
  const auto& snapshots = layer_changes.snapshots;
  const bool has_steps = std::ranges::all_of(
      snapshots, [](const SnapshotInfo& info) { return info.step.has_value(); });
  const ColourScale scale(layer_changes);
  std::string html =
      scale.legend() + fmt::format(R"(<div class="wide"><table class="map"><tr><th>up to {}</th>)",
                                   has_steps ? "step" : "snapshot");
  for (const SnapshotInfo& info : std::span(snapshots).subspan(1)) {
    html += fmt::format("<th><span>{}</span></th>",
                        has_steps ? or_dash(info.step) : std::to_string(info.id));
  }
  for (const LayerChanges::Layer& layer : layer_changes.layers) {
    html += fmt::format("</tr>\n<tr><th title=\"{0}\">{0}</th>", escaped(layer.name));
    for (std::size_t at = 0; at < layer.changes.size(); ++at) {
      html += heat_cell(layer.changes[at],
                        fmt::format("snapshot {} to {}", snapshots[at].id, snapshots[at + 1].id),
                        scale);
    }
  }
  return html + "</tr></table></div>\n";
}

}  // namespace ckptdb::cli
