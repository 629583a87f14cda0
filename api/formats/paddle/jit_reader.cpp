#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "common/folder_listing.hpp"
#include "common/nodes.hpp"
#include "paddle/jit.hpp"
#include "paddle/state.hpp"
#include "pickle/values.hpp"

namespace ckptdb::formats::paddle {
namespace {

constexpr std::uint64_t kLongestProgram = 256U << 20U;

class JitReader {
 public:
  explicit JitReader(const Path& prefix) : prefix_(prefix) {}

  Checkpoint read() {
    read_info();
    read_programs();
    const bool is_separate = prefix_.filename() == kSeparatePrefix &&
                             !std::filesystem::exists(with_suffix(prefix_, kParameters));
    is_separate ? read_separate() : read_combined();
    if (const Path meta = with_suffix(prefix_, kMeta); std::filesystem::exists(meta)) {
      checkpoint_.properties =
          about_file(meta, "Paddle's properties", [&] { return decode_meta(attach(meta)); });
    }
    const nlohmann::json layout{{"separate", is_separate}, {"files", std::move(files_)}};
    checkpoint_.attachments[kLayoutAttachment] =
        Blob::of_text(layout.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace))
            .as_attachment();
    checkpoint_.state = Dict{{std::string(kModelKey), std::move(model_)}};
    return std::move(checkpoint_);
  }

 private:
  [[nodiscard]] std::string suffix_of(const Path& file) const {
    return file.native().substr(prefix_.native().size());
  }

  std::string attach(const Path& file) {
    const Blob blob = Blob::of_file(file);
    checkpoint_.attachments[std::string(kAttachmentPrefix) + suffix_of(file)] =
        blob.as_attachment();
    return blob.text(kLongestProgram);
  }

  void read_info() {
    const Path file = with_suffix(prefix_, kInfo);
    if (!std::filesystem::exists(file)) {
      return;
    }
    about_file(file, "Paddle's names of parameters", [&] {
      Cursor in(Blob::of_text(attach(file)));
      const pickle::Pickle pickle(in);
      const Value all =
          without_links(pickle::ValueMaker(pickle, in.blob().size, pickle::Instances::Refuse)
                            .make(pickle.root(), {}));
      for (const Child& variable : children_in(all)) {
        info_[variable.key] = *variable.value;
      }
    });
  }

  /// Methods other than forward are saved as PREFIX.METHOD.
  void read_programs() {
    std::vector<Path> files;
    if (const auto own = program_of(prefix_)) {
      files.push_back(*own);
    }
    for (const std::string_view suffix : {".pdmodel", ".json"}) {
      for (const Path& file : files_ending_in(suffix, prefix_.parent_path())) {
        const Path method = Path(file).replace_extension();
        if (method.has_extension() && Path(method).replace_extension() == prefix_ &&
            program_of(method) == file) {
          files.push_back(file);
        }
      }
    }
    if (files.empty()) {
      refuse(ErrorCode::NotFound, prefix_, "{}",
             std::filesystem::exists(with_suffix(prefix_, kParameters))
                 ? "has no .pdmodel or .json beside its .pdiparams, and only that names the weights"
                 : "has no weights and no program: its .pdiparams, and its .pdmodel or .json, are "
                   "missing");
    }
    for (const Path& file : files) {
      programs_[suffix_of(Path(file).replace_extension()) + std::string(kParameters)] =
          about_file(file, "a Paddle program", [&] { return variables_of(attach(file)); });
    }
  }

  void read_separate() {
    for (const auto& variable : programs_.begin()->second) {
      if (!is_plain_file_name(variable.first)) {
        refuse(ErrorCode::Corruption, *program_of(prefix_),
               "names a variable outside its folder: {}", quote(variable.first));
      }
      read_file(prefix_.parent_path() / variable.first, variable.first, {variable}, {});
    }
  }

  /// With combine_params, the prefix's own file has the variables of all the methods.
  void read_combined() {
    Variables all;
    for (const auto& program : programs_) {
      all.insert(program.second.begin(), program.second.end());
    }
    const std::string own(kParameters);
    bool has_methods_files = true;
    for (const auto& [suffix, variables] : programs_) {
      has_methods_files =
          has_methods_files && (suffix == own || variables.empty() ||
                                std::filesystem::exists(with_suffix(prefix_, suffix)));
    }
    const Variables& fewest = !has_methods_files ? all : programs_[own];
    if (!fewest.empty() || std::filesystem::exists(with_suffix(prefix_, own))) {
      read_file(with_suffix(prefix_, own), own, fewest, all);
    }
    for (const auto& [suffix, variables] : programs_) {
      if (suffix != own && std::filesystem::exists(with_suffix(prefix_, suffix))) {
        read_file(with_suffix(prefix_, suffix), suffix, variables, {});
      }
    }
  }

  /// Records have no names, and are in the order of those of `expected` or else of `otherwise`.
  void read_file(const Path& file, const std::string& label, const Variables& expected,
                 const Variables& otherwise) {
    about_file(file, "Paddle's parameters", [&] {
      std::vector<std::pair<RecordHeader, Tensor>> records;
      for (Cursor in(Blob::of_file(file));
           in.left() > 0 && records.size() <= expected.size() + otherwise.size();) {
        const RecordHeader header = RecordHeader::read(in);
        records.emplace_back(header, in.tensor(header.dtype, header.shape));
      }
      const Variables& variables =
          records.size() == otherwise.size() && !otherwise.empty() ? otherwise : expected;
      if (records.size() != variables.size()) {
        malformed("it has {} tensors, and its program has {}",
                  records.size() > expected.size() ? "more" : std::to_string(records.size()),
                  variables.size());
      }
      nlohmann::json listed = nlohmann::json::array();
      for (const auto& [name, variable] : variables) {
        auto& [header, tensor] = records[listed.size()];
        const std::span codes(reinterpret_cast<const unsigned char*>(header.bytes.data()),
                              header.bytes.size());
        listed.push_back(
            {add(name, variable, std::move(tensor)), fmt::format("{:02x}", fmt::join(codes, ""))});
      }
      files_.push_back({label, std::move(listed)});
    });
  }

  /// Returns its key in the model.
  std::string add(const std::string& name, const Variable& variable, Tensor tensor) {
    const auto agrees = [](std::int64_t dim, std::uint64_t length) {
      return dim < 0 || static_cast<std::uint64_t>(dim) == length;
    };
    const bool is_one_number = variable.dims.size() + tensor.shape.size() == 1 &&
                               byte_size(DType::UInt8, tensor.shape) == 1;
    if (!std::ranges::equal(variable.dims, tensor.shape, agrees) && !is_one_number) {
      malformed("{} has the shape [{}] in it, and [{}] in its program", quote(name),
                fmt::join(tensor.shape, ", "), fmt::join(variable.dims, ", "));
    }
    if (keys_.contains(name)) {
      return keys_.at(name);
    }
    const Value* structured = entry_in(info_[name], "structured_name");
    const std::string key = structured != nullptr && structured->is<std::string>()
                                ? *structured->get_if<std::string>()
                                : name;
    tensor.attributes = variable.attributes;
    tensor.attributes.emplace(kVariableName, name);
    for (const char* flag : {"stop_gradient", "trainable"}) {
      if (const Value* value = entry_in(info_[name], flag); value != nullptr && value->is<bool>()) {
        tensor.attributes[flag] = *value->get_if<bool>();
      }
    }
    if (const bool* stops = property_in<bool>(tensor.attributes, "stop_gradient")) {
      tensor.attributes["requires_grad"] = !*stops;
    }
    model_.emplace_back(key, std::move(tensor));
    return keys_[name] = key;
  }

  const Path& prefix_;
  Checkpoint checkpoint_;
  std::map<std::string, Value> info_;
  std::map<std::string, Variables> programs_;  ///< By the suffix of their parameters' file.
  std::map<std::string, std::string> keys_;
  Dict model_;
  nlohmann::json files_ = nlohmann::json::array();
};

}  // namespace

std::optional<Path> program_of(const Path& prefix) {
  // Any JSON may lie beside a model, so a program is known by how it starts.
  const Path json = with_suffix(prefix, ".json");
  const std::string start = start_of_file(json, 256);
  if (start.find("\"base_code\"") != std::string::npos ||
      (std::filesystem::exists(json) && std::filesystem::exists(with_suffix(prefix, kParameters)) &&
       !std::filesystem::exists(with_suffix(prefix, ".pdmodel")))) {
    return json;
  }
  const Path message = with_suffix(prefix, ".pdmodel");
  return std::filesystem::is_regular_file(message) ? std::optional(message) : std::nullopt;
}

Checkpoint read_jit(const Path& prefix) { return JitReader(prefix).read(); }

}  // namespace ckptdb::formats::paddle
