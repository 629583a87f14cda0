#include <nlohmann/json.hpp>

#include "common/protobuf.hpp"
#include "paddle/jit.hpp"

namespace ckptdb::formats::paddle {
namespace {

using nlohmann::json;

Variables variables_in_message(std::string_view program) {
  enum Kind : std::uint8_t { kDense = 7, kSelectedRows = 8, kVocabulary = 27 };
  const ProtoMessage whole(program);
  if (!whole.has(1)) {
    malformed("it has no block");
  }
  Variables variables;
  whole.for_each(1, [&](const ProtoMessage& block) {
    block.for_each(3, [&](const ProtoMessage& variable) {
      const ProtoMessage type = variable.message(2);
      const std::int64_t kind = variable.integer(3) != 0 ? type.integer(1) : 0;
      if (kind == kSelectedRows || kind == kVocabulary) {
        unsupported("its variable {} is no dense tensor", quote(variable.bytes(1)));
      }
      if (kind == kDense) {
        Variable& added = variables[variable.text(1)] = {dims_in(type.message(3).bytes(1))};
        if (variable.has(6)) {
          added.attributes["stop_gradient"] = variable.integer(6) != 0;
        }
      }
    });
  });
  return variables;
}

/// Older programs write a flag as a number, and some as an attribute with a type.
bool flag_in(const json& value) {
  const json& plain = value.is_object() ? value.at("D") : value;
  return plain.is_array()     ? flag_in(plain.at(0))
         : plain.is_boolean() ? plain.get<bool>()
                              : plain.get<int>() != 0;
}

const json* attribute_in(const json& op, const char* list, std::string_view name) {
  const auto attributes = op.find(list);
  for (std::size_t at = 0; attributes != op.end() && at < attributes->size(); ++at) {
    if (attributes->at(at).at("N") == name) {
      return &attributes->at(at).at("AT");
    }
  }
  return nullptr;
}

void add_variable(const json& op, Variables& variables) {
  const auto dims_of = [](const json& result) {
    return result.at("TT").at("D").at(1).get<std::vector<std::int64_t>>();
  };
  // A recurrent layer has a parameter for its dropout, which is not persistable and is not saved.
  if (op.at("#") == "p" && (!op.contains("OA") || flag_in(op.at("OA").at(0)))) {
    Variable& added = variables[op.at("A").at(3).get<std::string>()] = {dims_of(op.at("O"))};
    if (op.contains("OA")) {
      added.attributes = {{"stop_gradient", flag_in(op.at("OA").at(1))},
                          {"trainable", flag_in(op.at("OA").at(2))}};
    }
  } else if (op.at("#") == "1.data") {
    const json* persistable = attribute_in(op, "OA", "persistable");
    const json* name = attribute_in(op, "A", "name");
    if (persistable != nullptr && name != nullptr && flag_in(*persistable)) {
      variables[name->at("D").get<std::string>()] = {dims_of(op.at("O").at(0))};
    }
  }
}

Variables variables_in_json(std::string_view text) {
  const auto within_limit = [](int depth, json::parse_event_t /*event*/, const json& /*parsed*/) {
    if (static_cast<std::uint64_t>(depth) > limits::kTreeDepth) {
      malformed("it is nested too deeply");
    }
    return true;
  };
  try {
    const json program = json::parse(text, within_limit);
    Variables variables;
    for (const json& op : program.at("program").at("regions").at(0).at("blocks").at(0).at("ops")) {
      add_variable(op, variables);
    }
    return variables;
  } catch (const json::exception& error) {
    malformed("it is not the JSON of a program: {}", quote(error.what()));
  }
}

}  // namespace

Variables variables_of(std::string_view program) {
  return program.starts_with('{') ? variables_in_json(program) : variables_in_message(program);
}

}  // namespace ckptdb::formats::paddle
