#include "orbax/json.hpp"

#include <algorithm>
#include <array>
#include <limits>

namespace ckptdb::formats::orbax {
namespace {

constexpr std::uint64_t kLongestFile = 256U << 20U;
constexpr std::uint64_t kDeepest = 128;

/// Python writes these words, which are no JSON. They pass through the parser as strings that start
/// with U+FFFF, which is no character.
constexpr std::string_view kFloatMark = "\xef\xbf\xbf";
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr auto kFloatWords = std::to_array<std::pair<std::string_view, double>>(
    {{"NaN", std::numeric_limits<double>::quiet_NaN()},
     {"Infinity", kInfinity},
     {"-Infinity", -kInfinity}});

std::string with_float_words_quoted(std::string_view text) {
  std::string quoted;
  for (bool is_in_string = false; !text.empty();) {
    const auto* word = std::ranges::find_if(kFloatWords, [&](const auto& each) {
      return !is_in_string && text.starts_with(each.first);
    });
    const std::string_view piece =
        word != kFloatWords.end() ? word->first : text.substr(0, text[0] == '\\' ? 2 : 1);
    quoted += word != kFloatWords.end() ? fmt::format("\"{}{}\"", kFloatMark, piece) : piece;
    is_in_string = is_in_string != (piece == "\"");
    text.remove_prefix(piece.size());
  }
  return quoted;
}

/// It also checks the depth. The parser keeps no stack, but copying or walking what it makes does.
void restore_floats(Json& json, std::uint64_t depth) {
  if (depth > kDeepest) {
    unsupported("its JSON is nested too deeply");
  }
  if (json.is_structured()) {
    for (Json& child : json) {
      restore_floats(child, depth + 1);
    }
  }
  if (const auto* text = json.get_ptr<const std::string*>();
      text != nullptr && text->starts_with(kFloatMark)) {
    const auto* word = std::ranges::find_if(kFloatWords, [&](const auto& each) {
      return text->substr(kFloatMark.size()) == each.first;
    });
    if (word != kFloatWords.end()) {
      json = word->second;
    }
  }
}

}  // namespace

Json parse_json(const Blob& file) {
  Json json =
      reading_json([&] { return Json::parse(with_float_words_quoted(file.text(kLongestFile))); });
  restore_floats(json, 0);
  return json;
}

Value value_of(const Json& json) {
  if (json.is_object()) {
    Dict entries;
    for (const auto& entry : json.items()) {
      entries.emplace_back(entry.key(), value_of(entry.value()));
    }
    return entries;
  }
  if (json.is_array()) {
    List items;
    std::transform(json.begin(), json.end(), std::back_inserter(items), value_of);
    return items;
  }
  if (json.is_number_unsigned()) {
    std::string bytes;
    append_fixed(bytes, json.get<std::uint64_t>());
    return BigInt{copy_of(bytes + '\0')};
  }
  return json.is_string()           ? Value(json.get<std::string>())
         : json.is_boolean()        ? Value(json.get<bool>())
         : json.is_number_integer() ? Value(json.get<std::int64_t>())
         : json.is_number()         ? Value(json.get<double>())
                                    : Value();
}

}  // namespace ckptdb::formats::orbax
