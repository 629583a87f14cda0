#include "format/layout.hpp"

#include <fmt/core.h>

#include <charconv>
#include <string>

namespace ckptdb::engine {
namespace {

std::string manifest_name(ManifestId id) {
  return fmt::format("{}.{}", id.snapshot, id.generation);
}

/// Zero if `text` does not start with a number. Callers spell the name again to check it.
std::uint64_t leading_number(std::string_view text, int base) {
  std::uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, base);
  return number;
}

std::string_view after(char separator, std::string_view text) {
  return text.substr(text.find(separator) + 1);
}

}  // namespace

Path Layout::manifest(ManifestId id) const { return snapshots() / manifest_name(id); }

Path Layout::new_manifest(LeaseId lease) const {
  return snapshots() / fmt::format("{:016x}.new", lease);
}

Path Layout::segment(SegmentId id) const {
  return segments() / fmt::format("{:016x}-{:016x}", id.lease, id.serial);
}

Path Layout::lease(LeaseId id) const { return leases() / fmt::format("{:016x}", id); }

std::optional<ManifestId> parse_manifest_name(std::string_view name) {
  const ManifestId id{leading_number(name, 10), leading_number(after('.', name), 10)};
  return id.snapshot != 0 && manifest_name(id) == name ? std::optional(id) : std::nullopt;
}

}  // namespace ckptdb::engine
