#include "ckptdb/internal/name_suggester.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

#include "ckptdb/error.hpp"

namespace ckptdb {
namespace {

constexpr std::size_t kMostSlips = 6;
constexpr std::size_t kLongestCompared = 256;

bool same_letter(char a, char b) {
  return std::tolower(static_cast<unsigned char>(a)) == std::tolower(static_cast<unsigned char>(b));
}

/// Counts letters added, left out, changed or swapped with the next. May stop at `enough`.
std::size_t slips_between(std::string_view a, std::string_view b, std::size_t enough) {
  if (std::max(a.size(), b.size()) - std::min(a.size(), b.size()) >= enough ||
      a.size() > kLongestCompared) {
    return enough;
  }
  std::vector<std::size_t> older(b.size() + 1);
  std::vector<std::size_t> last(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    older.swap(last);
    last.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t change = same_letter(a[i - 1], b[j - 1]) ? 0 : 1;
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
    if (std::ranges::min(row) >= enough) {
      return enough;
    }
  }
  return row.back();
}

}  // namespace

NameSuggester::NameSuggester(std::string_view mistyped)
    : mistyped_(mistyped), fewest_slips_(std::min(kMostSlips, (mistyped.size() + 1) / 3) + 1) {}

void NameSuggester::consider(std::string_view name) {
  // The first parts of a name are easily left off, so that does not count as a slip.
  for (std::string_view rest = name; !rest.empty() && name != mistyped_;) {
    const std::size_t slips = slips_between(mistyped_, rest, fewest_slips_);
    if (slips < fewest_slips_) {
      fewest_slips_ = slips;
      best_ = name;
    }
    rest.remove_prefix(std::min(rest.find('/'), rest.size() - 1) + 1);
  }
}

std::string NameSuggester::suggestion() const {
  return best_.empty() ? "" : "; did you mean " + quote(best_) + "?";
}

}  // namespace ckptdb
