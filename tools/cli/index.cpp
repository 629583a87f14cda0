#include "index.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>

#include "ckptdb/error.hpp"
#include "ckptdb/internal/parse_number.hpp"
#include "ckptdb/internal/quote.hpp"
#include "command_line.hpp"

namespace ckptdb::cli {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size(); start += parts.back().size() + 1) {
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

[[noreturn]] void refuse(std::string_view part) {
  throw WrongUsage(
      fmt::format("{} is not a number, or START:STOP:STEP with a positive step", quote(part)));
}

std::optional<std::int64_t> number_in(std::string_view text, std::string_view part) {
  const auto number = parse_number<std::int64_t>(text);
  if (!text.empty() && !number) {
    refuse(part);
  }
  return number;
}

void add_dimension(std::string_view part, std::int64_t length, Index& index) {
  std::vector<std::optional<std::int64_t>> numbers;
  for (const std::string_view text : split(part, ':')) {
    numbers.push_back(number_in(text, part));
  }
  if (part.empty() || numbers.size() > 3 || (numbers.size() == 3 && numbers[2].value_or(1) < 1)) {
    refuse(part);
  }
  const auto place = [&](std::int64_t at) {
    return static_cast<std::uint64_t>(
        std::clamp<std::int64_t>(at < 0 ? at + length : at, 0, length));
  };
  const std::uint64_t start = place(numbers[0].value_or(0));
  index.is_kept.push_back(numbers.size() > 1);
  if (numbers.size() > 1) {
    numbers.resize(3);
    index.slice.push_back({start, std::max(start, place(numbers[1].value_or(length))),
                           static_cast<std::uint64_t>(numbers[2].value_or(1))});
  } else if (*numbers[0] >= -length && *numbers[0] < length) {
    index.slice.push_back({start, start + 1});
  } else {
    throw Error(
        ErrorCode::OutOfRange,
        fmt::format("the index {} is outside a dimension of length {}", *numbers[0], length));
  }
}

}  // namespace

Index parse_index(std::string_view text, const Shape& shape) {
  std::string bare(text);
  std::erase_if(bare, [](char letter) { return letter == ' ' || letter == '[' || letter == ']'; });
  std::vector<std::string_view> parts = split(bare, ',');
  if (parts.back().empty()) {
    parts.pop_back();
  }
  auto rest = std::ranges::find(parts, "...");
  rest = rest != parts.end() ? parts.erase(rest) : rest;
  if (parts.size() > shape.size()) {
    throw Error(ErrorCode::OutOfRange, fmt::format("{} has more dimensions than the tensor's {}",
                                                   quote(text), shape.size()));
  }
  parts.insert(rest, shape.size() - parts.size(), ":");
  Index index;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    add_dimension(parts[dim], static_cast<std::int64_t>(shape[dim]), index);
  }
  return index;
}

}  // namespace ckptdb::cli
