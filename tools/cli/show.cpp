#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "ckptdb/ckptdb.hpp"
#include "ckptdb/internal/quote.hpp"
#include "command_line.hpp"
#include "commands.hpp"
#include "index.hpp"
#include "measure.hpp"
#include "numbers.hpp"
#include "progress_bar.hpp"
#include "refs.hpp"
#include "text.hpp"
#include "tree.hpp"

namespace ckptdb::cli {
namespace {

constexpr std::uint64_t kMostValuesInText = 1000;
constexpr std::uint64_t kMostValuesInJson = 1'000'000;

std::uint64_t items_in(const Slice& slice) { return byte_size(DType::UInt8, lengths_of(slice)); }

/// The first few items along each dimension, and fewer along the outer ones.
Slice corner_of(const Index& index) {
  Slice corner = index.slice;
  const Shape lengths = lengths_of(corner);
  for (std::size_t dim = corner.size(), inner = 0; dim-- > 0;) {
    const std::uint64_t most = inner < 2 ? 6 : inner == 2 ? 2 : 1;
    if (lengths[dim] > most) {
      corner[dim].stop = corner[dim].start + most * corner[dim].step;
    }
    inner += lengths[dim] > 1 ? 1U : 0U;
  }
  return corner;
}

/// The items of a part of what was asked for, nested as lists.
class Excerpt {
 public:
  Excerpt(const Snapshot& snapshot, const TensorInfo& tensor, const Index& asked, const Slice& part)
      : dtype_(tensor.dtype), items_(byte_size(dtype_, lengths_of(part))) {
    snapshot.read(tensor.name, part, items_);
    for (std::size_t dim = 0; dim < part.size(); ++dim) {
      if (asked.is_kept[dim]) {
        shown_.push_back(lengths_of(part)[dim]);
        asked_.push_back(lengths_of(asked.slice)[dim]);
      }
    }
  }

  [[nodiscard]] Json json() const {
    std::uint64_t next = 0;
    return items_.empty() ? Json(Json::Array()) : nest(0, next);
  }

  [[nodiscard]] std::string text() const {
    std::vector<std::string> cells;
    std::size_t width = 0;
    for (std::uint64_t at = 0; at < items_.size() / item_size(dtype_); ++at) {
      width = std::max(width, cells.emplace_back(text_of(item(at))).size());
    }
    std::ranges::transform(cells, cells.begin(), [&](const std::string& cell) {
      return fmt::format("{:>{}}", cell, width);
    });
    std::size_t next = 0;
    return cells.empty() ? "[]" : lay_out(0, cells, next);
  }

 private:
  [[nodiscard]] Json item(std::uint64_t at) const {
    const std::uint64_t size = item_size(dtype_);
    return NumberReader::of(dtype_).json_of(std::span(items_).subspan(at * size, size));
  }

  static std::string text_of(const Json& json) {
    if (const auto* items = std::get_if<Json::Array>(&json.value)) {
      std::vector<std::string> parts(items->size());
      std::ranges::transform(*items, parts.begin(), text_of);
      return fmt::format("({})", fmt::join(parts, ", "));
    }
    const auto* number = std::get_if<double>(&json.value);
    const auto* word = std::get_if<std::string>(&json.value);
    return number != nullptr ? readable_number(*number) : word != nullptr ? *word : json.text();
  }

  [[nodiscard]] Json nest(std::size_t dim, std::uint64_t& next) const {
    if (dim == shown_.size()) {
      return item(next++);
    }
    Json::Array list;
    while (list.size() < shown_[dim]) {
      list.push_back(nest(dim + 1, next));
    }
    return list;
  }

  [[nodiscard]] std::string lay_out(std::size_t dim, const std::vector<std::string>& cells,
                                    std::size_t& next) const {
    if (dim == shown_.size()) {
      return cells[next++];
    }
    std::vector<std::string> parts;
    while (parts.size() < shown_[dim]) {
      parts.push_back(lay_out(dim + 1, cells, next));
    }
    if (shown_[dim] < asked_[dim]) {
      parts.emplace_back("...");
    }
    const std::string new_line = fmt::format("\n{:{}}", "", dim + 1);
    const std::size_t in_line =
        dim + 1 == shown_.size() ? std::max<std::size_t>(1, 110 / (parts[0].size() + 2)) : 1;
    std::string text = "[";
    for (std::size_t at = 0; at < parts.size(); ++at) {
      text.append(at == 0 ? "" : at % in_line == 0 ? new_line : "  ").append(parts[at]);
    }
    return text + "]";
  }

  DType dtype_;
  Bytes items_;
  Shape shown_;
  Shape asked_;
};

Json json_of_statistics(const Statistics& found) {
  const auto if_any = [&](double number) { return found.finite > 0 ? json_of(number) : Json(); };
  return {{"count", found.numbers},
          {"min", if_any(found.least)},
          {"max", if_any(found.greatest)},
          {"mean", if_any(found.mean)},
          {"std", if_any(found.standard_deviation())},
          {"zeros", found.zeros},
          {"nan", found.nans},
          {"inf", found.infinities}};
}

void print_statistics(const Statistics& found) {
  const auto if_any = [&](double number) {
    return found.finite > 0 ? readable_number(number) : "-";
  };
  std::vector<Table::Column> columns;
  for (const char* title : {"COUNT", "MIN", "MAX", "MEAN", "STD", "ZEROS", "NAN", "INF"}) {
    columns.push_back({title, Table::kRight});
  }
  Table table(columns);
  table.add({std::to_string(found.numbers), if_any(found.least), if_any(found.greatest),
             if_any(found.mean), if_any(found.standard_deviation()), std::to_string(found.zeros),
             std::to_string(found.nans), std::to_string(found.infinities)});
  table.print();
}

Statistics measure_with_progress(const Snapshot& snapshot, const TensorInfo& tensor,
                                 const Slice& slice) {
  ProgressBar bar("reading");
  return measure(snapshot, tensor.name, slice,
                 bar.counter(byte_size(tensor.dtype, lengths_of(slice))));
}

void show_tensor(const Snapshot& snapshot, const TensorInfo& tensor,
                 const std::optional<std::string>& slice, bool as_json) {
  const Index index = parse_index(slice.value_or(""), tensor.shape);
  const Statistics statistics = measure_with_progress(snapshot, tensor, index.slice);
  const std::uint64_t items = items_in(index.slice);
  if (as_json) {
    Json found = json_of(tensor);
    found["snapshot"] = snapshot.info().id;
    found["statistics"] = json_of_statistics(statistics);
    found["values"] = items <= (slice ? kMostValuesInJson : kMostValuesInText)
                          ? Excerpt(snapshot, tensor, index, index.slice).json()
                          : Json();
    print_json(found);
    return;
  }
  fmt::print(
      "{} in snapshot {}: {}, {}{}\n\n", printable(tensor.name), snapshot.info().id,
      readable_type(tensor), readable_size(size_of(tensor)),
      tensor.attributes.empty() ? "" : ", " + printable(readable_properties(tensor.attributes)));
  if (slice) {
    fmt::print("the slice {}:\n", quote(*slice));
  }
  print_statistics(statistics);
  const bool is_whole = items <= (slice ? kMostValuesInText : 16);
  fmt::print("\n{}\n",
             Excerpt(snapshot, tensor, index, is_whole ? index.slice : corner_of(index)).text());
}

/// "w[:4]" is a slice of w, unless something has that very name.
Value find_node(const Snapshot& snapshot, std::string name, std::optional<std::string>& slice) {
  try {
    return snapshot.tree({.root = name});
  } catch (const Error& error) {
    const std::size_t bracket = name.rfind('[');
    if (error.code() != ErrorCode::NotFound || slice || !name.ends_with(']') ||
        bracket == std::string::npos) {
      throw;
    }
    slice = name.substr(bracket);
    name.erase(bracket);
    return snapshot.tree({.root = name});
  }
}

}  // namespace

int run_show(const Arguments& arguments) {
  const Snapshot snapshot = snapshot_at(arguments.open(), arguments.at);
  std::optional<std::string> slice = arguments.slice;
  const Value node = find_node(snapshot, arguments.name, slice);
  if (const auto* tensor = node.get_if<TensorInfo>()) {
    show_tensor(snapshot, *tensor, slice, arguments.json);
  } else if (slice) {
    throw WrongUsage("only a tensor can be sliced, and " + quote(arguments.name) + " is none");
  } else if (arguments.json) {
    print_json(
        {{"snapshot", snapshot.info().id}, {"name", arguments.name}, {"tree", json_of_tree(node)}});
  } else {
    print_tree(node);
  }
  return 0;
}

}  // namespace ckptdb::cli
