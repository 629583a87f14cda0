#pragma once

// The constants of the zip format that its reader and its writer share.

#include <cstdint>
#include <string_view>

namespace ckptdb::formats::zip {

inline constexpr std::string_view kLocalHeader = "PK\3\4";
inline constexpr std::string_view kDataDescriptor = "PK\7\10";
inline constexpr std::string_view kDirectoryEntry = "PK\1\2";
inline constexpr std::string_view kDirectoryEnd = "PK\5\6";
inline constexpr std::string_view kDirectoryEnd64 = "PK\6\6";
inline constexpr std::string_view kEndLocator64 = "PK\6\7";

/// Before the name and the extra fields.
inline constexpr std::uint64_t kLocalHeaderBytes = 30;
/// The extra field with the 64-bit values of the fields that hold `kSeeZip64`.
inline constexpr std::uint16_t kZip64Field = 1;
inline constexpr std::uint32_t kSeeZip64 = UINT32_MAX;

inline constexpr std::uint16_t kStored = 0;
inline constexpr std::uint16_t kDeflated = 8;

}  // namespace ckptdb::formats::zip
