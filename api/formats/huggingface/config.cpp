#include "huggingface/config.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <vector>

#include "common/cast.hpp"
#include "common/folder_files.hpp"

namespace ckptdb::formats::huggingface {
namespace {

constexpr std::array kFloats{DType::Float16, DType::BFloat16, DType::Float32, DType::Float64};

bool can_hold(DType wide, DType narrow) {
  return wide == narrow || item_size(wide) > item_size(narrow);
}

struct DtypeField {
  std::size_t offset;  ///< Of the dtype's name.
  DType dtype;
};

/// The text from each value of the key on. At any depth, since each part of a composite model has a
/// config of its own. Transformers writes Infinity and NaN, which no JSON parser takes.
std::vector<std::string_view> values_of(std::string_view key, std::string_view config) {
  std::vector<std::string_view> values;
  for (auto at = config.find(key); at != std::string_view::npos; at = config.find(key, at + 1)) {
    const std::size_t value = config.find_first_not_of(" \t\r\n:", at + key.size());
    values.push_back(config.substr(std::min(value, config.size())));
  }
  return values;
}

bool is_quantized(std::string_view config) {
  return std::ranges::any_of(values_of(R"("quantization_config")", config),
                             [](std::string_view value) { return value.starts_with('{'); });
}

bool is_any_at_the_top(std::span<const DtypeField> fields, std::string_view config) {
  std::ptrdiff_t depth = 0;
  std::size_t done = 0;
  return std::ranges::any_of(fields, [&](const DtypeField& field) {
    const std::string_view passed = config.substr(done, field.offset - done);
    depth += std::ranges::count(passed, '{') - std::ranges::count(passed, '}');
    done = field.offset;
    return depth == 1;
  });
}

std::string with_a_dtype_added(std::string config, DType dtype) {
  const std::size_t last = config.find_last_not_of(" \t\r\n", config.rfind('}') - 1);
  return config.insert(last + 1, ",\n  \"dtype\": \"" + std::string(dtype_name(dtype)) + '"');
}

std::vector<DtypeField> dtypes_in(std::string_view config) {
  std::vector<DtypeField> fields;
  for (const std::string_view key : {R"("dtype")", R"("torch_dtype")"}) {
    for (const std::string_view value : values_of(key, config)) {
      for (const DType dtype : kFloats) {
        if (value.starts_with('"' + std::string(dtype_name(dtype)) + '"')) {
          fields.push_back({config.size() - value.size() + 1, dtype});
        }
      }
    }
  }
  std::ranges::sort(fields, {}, &DtypeField::offset);
  return fields;
}

/// The value of that key, with its quotes.
std::string_view quoted_weights_name(std::string_view config) {
  for (const std::string_view value : values_of(R"("transformers_weights")", config)) {
    if (value.starts_with('"')) {
      return value.substr(0, value.find('"', 1) + 1);
    }
  }
  return {};
}

}  // namespace

std::string weights_named_in(const Path& folder) {
  const std::string config = start_of_file(folder / kConfig, kLargestAttachment);
  const std::string_view name = quoted_weights_name(config);
  return name.empty() ? "" : std::string(name.substr(1, name.size() - 2));
}

std::string without_weights_name(std::string config) {
  if (const std::string_view name = quoted_weights_name(config); !name.empty()) {
    config.replace(static_cast<std::size_t>(name.data() - config.data()), name.size(), "null");
  }
  return config;
}

std::string with_dtype_of(std::span<const FlatTensor> weights, const std::string& config,
                          bool is_own, bool is_cast) {
  std::set<DType> present;
  std::set<DType> tuned;
  for (const FlatTensor& tensor : weights) {
    if (can_be_cast(tensor.info.dtype)) {
      present.insert(tensor.info.dtype);
      // A tensor without a kind was imported too.
      if (!is_own && !tensor.info.kind.empty() &&
          !tensor.info.attributes.contains(kCameWithConfig)) {
        tuned.insert(tensor.info.dtype);
      }
    }
  }
  if (is_cast && is_quantized(config)) {
    unsupported("its config says that the model is quantized, so its dtypes cannot be changed");
  }
  // A quantized model's scales are wider than its dtype, and are not cast.
  if (present.empty() || is_quantized(config)) {
    return config;
  }
  const auto holds_all = [](DType wide, const std::set<DType>& dtypes) {
    return std::ranges::all_of(dtypes, [&](DType each) { return can_hold(wide, each); });
  };
  const DType needed =
      *std::ranges::find_if(kFloats, [&](DType each) { return holds_all(each, present); });
  std::string changed;
  std::size_t done = 0;
  const std::vector<DtypeField> fields = dtypes_in(config);
  for (const auto& [offset, dtype] : fields) {
    if (is_cast || !holds_all(dtype, present.contains(dtype) ? tuned : present)) {
      changed.append(config, done, offset - done).append(dtype_name(needed));
      done = offset + dtype_name(dtype).size();
    }
  }
  changed.append(config, done);
  // Without a dtype, from_pretrained casts every weight to that of the first.
  const bool lacks_one = !is_any_at_the_top(fields, config) && present.size() > 1 &&
                         !tuned.empty() && !values_of(R"("model_type")", config).empty();
  return lacks_one ? with_a_dtype_added(changed, needed) : changed;
}

}  // namespace ckptdb::formats::huggingface
