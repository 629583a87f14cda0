/// @file
/// The limits on what a snapshot holds. Input past a limit is refused with InvalidArgument before
/// anything is published.
#pragma once

#include <cstdint>

namespace ckptdb::limits {

/// Bytes in the name of a tensor, container, attachment, property, tag or branch.
inline constexpr std::uint64_t kNameBytes = 4096;
/// Dimensions of a tensor.
inline constexpr std::uint64_t kRank = 64;
/// Bytes in a tensor.
inline constexpr std::uint64_t kTensorBytes = std::uint64_t{1} << 56U;
/// Bytes in a tensor that an edit maps, since the edit keeps a record of every page.
inline constexpr std::uint64_t kEditedTensorBytes = std::uint64_t{1} << 42U;
/// Names of tensors in a snapshot.
inline constexpr std::uint64_t kTensors = 10'000'000;
/// Levels of nesting in a state tree.
inline constexpr std::uint64_t kTreeDepth = 256;
/// Encoded bytes of a snapshot's properties, or of one tensor's attributes.
inline constexpr std::uint64_t kPropertyBytes = std::uint64_t{16} << 20U;
/// Encoded bytes of any one record, such as a state tree without its tensors.
inline constexpr std::uint64_t kRecordBytes = std::uint64_t{1} << 30U;

}  // namespace ckptdb::limits
