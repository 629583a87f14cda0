#include "maintenance/hold.hpp"

#include <string>

#include "format/envelope.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {
namespace {

std::set<SegmentId> read_hold(const Path& path) {
  const File file = open_listed_file(path);
  return decode_record(file, read_header(file, FileKind::Hold).fields, [](ByteReader& in) {
    std::set<SegmentId> segments;
    in.each([&] { segments.insert(in.fixed<SegmentId>()); });
    return segments;
  });
}

void try_write_hold(const Layout& layout, ManifestId id, const std::set<SegmentId>& segments) {
  ByteWriter fields;
  fields.list(segments, [&](const SegmentId& segment) { fields.fixed(segment); });
  try {
    const Permissions permissions = layout.permissions();
    make_folder(layout.damage_notes(), permissions);
    write_file(layout.hold(id), {encode_header(FileKind::Hold, fields.bytes())}, permissions);
  } catch (const Error&) {
    try_remove_file(layout.hold(id));
  }
}

}  // namespace

std::set<SegmentId> hold_segments(const Layout& layout, ManifestId id,
                                  const std::set<SegmentId>& present) {
  std::set<SegmentId> held = present;
  if (!succeeds_undamaged([&] { held = read_hold(layout.hold(id)); })) {
    try_write_hold(layout, id, held);
  }
  return held;
}

void release_holds_except(const Layout& layout, const std::set<ManifestId>& unreadable) {
  for (const std::string& name : list_folder(layout.damage_notes())) {
    if (const auto id = parse_hold_name(name); id && !unreadable.contains(*id)) {
      try_remove_file(layout.hold(*id));
    }
  }
}

}  // namespace ckptdb::engine
