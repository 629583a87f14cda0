#pragma once

// The FlatBuffers schema of an ONNX Runtime training checkpoint. The enums number the fields of its
// tables, so their order is fixed by ONNX Runtime.

#include <flatbuffers/flatbuffers.h>

#include <array>

#include "common/type_codes.hpp"

namespace ckptdb::formats::ort {

inline constexpr const char* kIdentifier = "ODTC";
inline constexpr std::int32_t kVersion = 2;
inline constexpr std::string_view kExternalSuffix = ".data";
/// An attribute of the empty tensors that stand for the parameters of a nominal checkpoint.
inline constexpr std::string_view kNominal = "nominal";

enum class RootSlot : std::uint8_t { Version, Module, Groups, Properties };
enum class ModuleSlot : std::uint8_t { Trainable, Frozen, IsNominal, HasExternalData };
enum class TensorSlot : std::uint8_t {
  Name,
  DocString,
  Dims,
  Type,
  RawData,
  StringData,
  ExternalOffset
};
enum class GroupSlot : std::uint8_t { Name, Step, InitialRate, States };
enum class StateSlot : std::uint8_t { Name, Momentums };
enum class BagSlot : std::uint8_t { Ints, Floats, Strings };
enum class PropertySlot : std::uint8_t { Name, Value };

template <typename Slot>
[[nodiscard]] flatbuffers::voffset_t field_of(Slot slot) {
  return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(slot));
}

inline constexpr auto kOnnxTypes = std::to_array<TypeCode>({{1, DType::Float32},
                                                            {2, DType::UInt8},
                                                            {3, DType::Int8},
                                                            {4, DType::UInt16},
                                                            {5, DType::Int16},
                                                            {6, DType::Int32},
                                                            {7, DType::Int64},
                                                            {9, DType::Bool},
                                                            {11, DType::Float64},
                                                            {12, DType::UInt32},
                                                            {13, DType::UInt64},
                                                            {10, DType::Float16},
                                                            {14, DType::Complex64},
                                                            {15, DType::Complex128},
                                                            {16, DType::BFloat16},
                                                            {17, DType::Float8E4M3Fn},
                                                            {18, DType::Float8E4M3Fnuz},
                                                            {19, DType::Float8E5M2},
                                                            {20, DType::Float8E5M2Fnuz}});
inline constexpr TypeCodes kTypesRead{"ONNX Runtime", kOnnxTypes};
/// Its tools write the others, but its training state does not load them.
inline constexpr TypeCodes kTypesWritten{"ONNX Runtime's training state",
                                         std::span(kOnnxTypes).first(11)};

/// torch's names for momentum0 and momentum1.
inline constexpr std::array<std::string_view, 2> kAdamSlots{"exp_avg", "exp_avg_sq"};
inline constexpr std::array<std::string_view, 1> kSgdSlots{"momentum_buffer"};

}  // namespace ckptdb::formats::ort
