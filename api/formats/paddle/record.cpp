#include <array>

#include "common/protobuf.hpp"
#include "common/type_codes.hpp"
#include "paddle/jit.hpp"

namespace ckptdb::formats::paddle {
namespace {

constexpr auto kVarTypes = std::to_array<TypeCode>({{0, DType::Bool},
                                                    {1, DType::Int16},
                                                    {2, DType::Int32},
                                                    {3, DType::Int64},
                                                    {4, DType::Float16},
                                                    {5, DType::Float32},
                                                    {6, DType::Float64},
                                                    {20, DType::UInt8},
                                                    {21, DType::Int8},
                                                    {22, DType::BFloat16},
                                                    {23, DType::Complex64},
                                                    {24, DType::Complex128},
                                                    {32, DType::Float8E4M3Fn},
                                                    {33, DType::Float8E5M2},
                                                    {36, DType::UInt16},
                                                    {37, DType::UInt32},
                                                    {38, DType::UInt64}});

void expect_version_0(Cursor& in) {
  if (in.fixed<std::uint32_t>() != 0) {
    malformed("no tensor starts before byte {}", in.position());
  }
}

}  // namespace

RecordHeader RecordHeader::read(Cursor& in) {
  constexpr std::uint64_t kLongestHeader = 1U << 20U;
  const std::uint64_t start = in.position();
  expect_version_0(in);
  for (auto levels = in.fixed<std::uint64_t>();
       levels > 0 && in.position() - start < kLongestHeader; --levels) {
    in.skip(in.fixed<std::uint64_t>());
  }
  expect_version_0(in);
  const auto size = in.fixed<std::uint32_t>();
  const std::string description = in.blob().part(in.position(), size).text(kLongestHeader);
  in.skip(size);
  const auto dims = dims_in(description);
  return {TypeCodes{"Paddle", kVarTypes}.dtype_of(ProtoMessage(description).integer(1)),
          Shape(dims.begin(), dims.end()),
          in.blob().part(start, in.position() - start).text(kLongestHeader)};
}

std::vector<std::int64_t> dims_in(std::string_view description) {
  std::vector<std::int64_t> dims;
  for (const ProtoField& field : ProtoMessage(description).all(2)) {
    dims.push_back(field.integer());
  }
  return dims;
}

}  // namespace ckptdb::formats::paddle
