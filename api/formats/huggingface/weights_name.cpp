#include "huggingface/weights_name.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>
#include <vector>

namespace ckptdb::formats::huggingface {
namespace {

/// Takes out a part such as "-00001-of-00002", and returns whether there was one.
bool remove_shard_number(std::string& name) {
  constexpr std::string_view kDigits = "0123456789";
  constexpr std::string_view kOf = "-of-";
  const std::size_t of = name.rfind(kOf);
  if (of == std::string::npos || of == 0) {
    return false;
  }
  const std::size_t start = name.find_last_not_of(kDigits, of - 1);
  const std::size_t end = name.find_first_not_of(kDigits, of + kOf.size());
  if (start == std::string::npos || start + 1 == of || name[start] != '-' ||
      end == of + kOf.size()) {
    return false;
  }
  name.erase(start, end - start);
  return true;
}

}  // namespace

std::optional<WeightsName> WeightsName::of(const Path& file) {
  std::string name = in_lower_case(file.filename());
  const bool is_shard = remove_shard_number(name);
  std::vector<std::string> words;
  std::istringstream dotted(name);
  for (std::string word; std::getline(dotted, word, '.');) {
    words.push_back(word);
  }
  if (words.size() < 2 || words[0].empty()) {
    return std::nullopt;
  }
  const std::string stem = words[0];
  const std::string last = words.back();
  words.erase(words.begin());
  const bool is_index = last == "json" && std::erase(words, "index") > 0;
  const bool is_safe =
      is_index ? std::ranges::count(words, "safetensors") > 0 : last == "safetensors";
  const bool is_pickled =
      !is_safe && (is_index ? std::ranges::count(words, "bin") > 0 : last == "bin");
  const bool is_usual = stem == "pytorch_model" || stem == "pytorch_model_fsdp" ||
                        stem == "diffusion_pytorch_model" || stem == kAdapterStem ||
                        (stem == "model" && is_safe);
  if (!is_safe && !(is_pickled && is_usual)) {
    return std::nullopt;
  }
  std::erase_if(words, [](const std::string& word) {
    return word == "safetensors" || word == "bin" || word == "json";
  });
  const std::string rest = fmt::format("{}", fmt::join(words, "."));
  return WeightsName{{file.parent_path(), !is_usual, stem == kAdapterStem, is_usual ? rest : "",
                      is_pickled, is_usual || rest.empty() ? stem : stem + "." + rest},
                     is_index,
                     is_shard};
}

}  // namespace ckptdb::formats::huggingface
