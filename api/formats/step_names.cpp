#include "step_names.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <regex>
#include <set>

#include "ckptdb/internal/parse_number.hpp"
#include "common/folder_listing.hpp"

namespace ckptdb::formats {
namespace {

/// What the word before a number says that it counts, with the best sign of a step first.
/// The last two are never steps. Models are told apart by a rank, a fold or the like.
enum class Counter : std::uint8_t { Steps, Checkpoints, Epochs, Unknown, Dates, Models };
constexpr std::array kKnownCounters{Counter::Steps, Counter::Checkpoints, Counter::Epochs};

struct Number {
  Counter counter;
  std::int64_t value;
};

struct ParsedName {
  std::vector<Number> numbers;  ///< The whole ones. A fraction is a loss or the like.
  std::string pattern;          ///< The name without its numbers.
  std::string model;            ///< What says whose weights these are, such as "ema" or a rank.
  bool is_marked = false;       ///< It has a word such as "best".

  [[nodiscard]] std::optional<std::int64_t> count_of(Counter counter) const {
    const auto found = std::ranges::find(numbers, counter, &Number::counter);
    return found != numbers.end() ? std::optional(found->value) : std::nullopt;
  }

  /// The best sign of a step among its words, if there is any.
  [[nodiscard]] std::optional<Counter> counter() const {
    const auto* found = std::ranges::find_if(
        kKnownCounters, [&](Counter each) { return count_of(each).has_value(); });
    return found != kKnownCounters.end() ? std::optional(*found) : std::nullopt;
  }

  [[nodiscard]] std::string series() const {
    // No pattern has a slash.
    const auto known = counter();
    return numbers.empty()
               ? ""
               : (known ? fmt::format("/{}", static_cast<int>(*known)) : pattern) + model;
  }
};

Counter counter_named(const std::string& word) {
  static const std::map<Counter, std::set<std::string>> kWords{
      {Counter::Steps,
       {"step", "steps", "globalstep", "iter", "iters", "iteration", "it", "update", "updates"}},
      {Counter::Checkpoints, {"checkpoint", "ckpt"}},
      {Counter::Epochs, {"epoch", "epochs", "ep"}},
      {Counter::Dates, {"date"}},
      {Counter::Models, {"rank", "shard", "consolidated", "fold", "kfold", "seed", "trial"}}};
  const auto found =
      std::ranges::find_if(kWords, [&](const auto& each) { return each.second.contains(word); });
  return found != kWords.end() ? found->first : Counter::Unknown;
}

/// Of a number such as "1,000", "500k" or "1.5m". Nothing if it is not whole, or is too large.
std::optional<std::int64_t> whole_value(std::string digits, const std::string& fraction,
                                        const std::string& unit) {
  const std::size_t zeros = unit.empty() ? 0 : 3 * (std::string_view("kmb").find(unit) + 1);
  if (fraction.size() > zeros) {
    return std::nullopt;
  }
  std::erase(digits, ',');
  digits += fraction + std::string(zeros - fraction.size(), '0');
  return parse_number<std::int64_t>(digits);
}

ParsedName parse_name(const std::string& name) {
  static const std::regex kNumber(
      R"(([a-z]*)[=_. -]*(\d{1,3}(?:,\d{3})+|\d+)(?:\.(\d+))?([kmb](?![a-z]))?)");
  static const std::regex kDate(
      R"(((?:19|20)\d\d)-(\d\d)-(\d\d)(?:[_t -](\d\d)[-:](\d\d)(?:[-:](\d\d))?)?(?!\d))");
  static const std::regex kShard(R"(-(\d+)-of-\d+)");
  static const std::regex kModel(R"((?:^|[^a-z])(ema|swa|avg|teacher|optim|optimizer)(?![a-z]))");
  static const std::regex kMark(R"((?:^|[^a-z])(?:best|last|latest|final)(?![a-z]))");
  const std::string text = std::regex_replace(
      std::regex_replace(in_lower_case(name), kDate, " date$1$2$3$4$5$6"), kShard, " shard$1");
  std::smatch model;
  ParsedName parsed{{},
                    std::regex_replace(text, kNumber, "$1#"),
                    std::regex_search(text, model, kModel) ? "/" + model.str(1) : "",
                    std::regex_search(text, kMark)};
  for (std::sregex_iterator match(text.begin(), text.end(), kNumber), end; match != end; ++match) {
    const std::string word = match->str(1);
    const bool is_precision = word == "fp" || word == "bf";
    if (const auto value = whole_value(match->str(2), match->str(3), match->str(4));
        value && !is_precision) {
      parsed.numbers.push_back({counter_named(word), *value});
      if (parsed.numbers.back().counter == Counter::Models) {
        parsed.model += fmt::format("/{}{}", word, *value);
      }
    }
  }
  return parsed;
}

struct Member {
  RunCheckpoint* checkpoint;
  ParsedName name;
};
using Series = std::vector<Member>;

/// Returns whether that gave each a step of its own. In "checkpoint_1_500" the counted number is
/// that of the epoch.
bool take_counted(const Series& series, Counter counter) {
  std::set<std::int64_t> distinct;
  for (const auto& [checkpoint, name] : series) {
    checkpoint->step = name.count_of(counter);
    if (!checkpoint->step) {
      return false;
    }
    distinct.insert(*checkpoint->step);
  }
  // Where steps are named as such, equal ones are for the caller to refuse.
  return counter == Counter::Steps || distinct.size() == series.size();
}

/// In "resnet50_7" the 50 is the same in every name. Of several numbers that vary, the last is
/// taken if it alone gives the order that they all give. Returns whether there is such a number.
bool take_the_number_that_varies(const Series& series) {
  const std::size_t count = series[0].name.numbers.size();
  std::map<std::vector<std::int64_t>, std::vector<RunCheckpoint*>> in_order;
  for (const auto& [checkpoint, name] : series) {
    if (name.numbers.size() != count) {
      return false;
    }
    std::vector<std::int64_t> values;
    std::ranges::transform(name.numbers, std::back_inserter(values), &Number::value);
    in_order[values].push_back(checkpoint);
  }
  for (std::size_t position = count; position-- > 0;) {
    const auto does_not_rise = [&](const auto& a, const auto& b) {
      return a.first[position] >= b.first[position];
    };
    if (series[0].name.numbers[position].counter <= Counter::Unknown &&
        std::ranges::adjacent_find(in_order, does_not_rise) == in_order.end()) {
      for (const auto& [values, owners] : in_order) {
        for (RunCheckpoint* owner : owners) {
          owner->step = values[position];
        }
      }
      return true;
    }
  }
  return false;
}

/// They fall where a run counts its steps afresh in each epoch.
bool epochs_rise_with_steps(const Series& series) {
  std::set<std::pair<std::optional<std::int64_t>, std::int64_t>> steps_and_epochs;
  for (const auto& [checkpoint, name] : series) {
    if (const auto epoch = name.count_of(Counter::Epochs)) {
      steps_and_epochs.emplace(checkpoint->step, *epoch);
    }
  }
  return std::ranges::is_sorted(steps_and_epochs, {}, [](const auto& each) { return each.second; });
}

/// "best_step_2" takes the place of "step_2" only if there is none.
void remove_marked_copies(Series& series) {
  const auto counter = series[0].name.counter();
  if (!counter) {
    return;
  }
  std::set<std::optional<std::int64_t>> unmarked;
  for (const Member& member : series) {
    if (!member.name.is_marked) {
      unmarked.insert(member.name.count_of(*counter));
    }
  }
  std::erase_if(series, [&](const Member& member) {
    return member.name.is_marked && unmarked.contains(member.name.count_of(*counter));
  });
}

/// A name that is like no other, such as "best_top1", stands beside the series.
Series longest_series(const Path& folder, std::vector<RunCheckpoint>& checkpoints) {
  std::map<std::string, Series> by_series;
  for (RunCheckpoint& checkpoint : checkpoints) {
    ParsedName name = parse_name(checkpoint.name);
    if (const std::string series = name.series(); !series.empty()) {
      by_series[series].push_back({&checkpoint, std::move(name)});
    }
  }
  std::vector<Series> all;
  all.reserve(by_series.size());
  for (auto& each : by_series) {
    remove_marked_copies(all.emplace_back(std::move(each.second)));
  }
  std::ranges::stable_sort(all, std::greater(), [](const Series& each) { return each.size(); });
  if (all.size() > 1 && (all[1].size() > 1 || all[0].size() == 1)) {
    refuse(ErrorCode::InvalidArgument, folder,
           "has checkpoints of several series, such as {}; link those of one series into a folder "
           "of their own",
           listed({all[0][0].checkpoint->source, all[1][0].checkpoint->source}));
  }
  return all.empty() ? Series() : all[0];
}

}  // namespace

std::string series_of(const std::string& name) { return parse_name(name).series(); }

bool has_steps(const std::vector<Path>& sources) {
  std::vector<RunCheckpoint> checkpoints;
  checkpoints.reserve(sources.size());
  for (const Path& source : sources) {
    checkpoints.push_back({source, std::nullopt, source.filename()});
  }
  try {
    find_steps({}, checkpoints);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void find_steps(const Path& folder, std::vector<RunCheckpoint>& checkpoints) {
  const Series series = longest_series(folder, checkpoints);
  const auto take = [&](Counter counter) { return take_counted(series, counter); };
  if (series.empty() ||
      !(std::ranges::any_of(kKnownCounters, take) || take_the_number_that_varies(series)) ||
      !epochs_rise_with_steps(series)) {
    std::vector<Path> names;
    std::ranges::transform(checkpoints, std::back_inserter(names), &RunCheckpoint::source);
    refuse(ErrorCode::InvalidArgument, folder,
           "has checkpoints whose names give no order of steps: {}; import each with --step",
           listed(names));
  }
}

}  // namespace ckptdb::formats
