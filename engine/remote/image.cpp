#include "remote/image.hpp"

#include "core/fail.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {

Image::Image(Bucket& bucket) : bucket_(bucket), folder_{Layout(bucket.scratch())} {
  make_folder(folder_.layout.snapshots());
}

std::optional<Catalog> Image::fetch_catalog(Mode mode) {
  const Bucket::Move catalog = move_of(folder_.layout.catalog());
  if (!bucket_.list("").contains(catalog.name)) {
    return std::nullopt;
  }
  bucket_.get({&catalog, 1});
  return naming_bucket([&] {
    const CatalogFile file(File::open(catalog.local, File::Access::Read));
    if (mode == Mode::Append) {
      file.check_writable();
    }
    return file.read();
  });
}

void Image::refuse_a_store() {
  if (bucket_.list("").contains(folder_.layout.lock().filename())) {
    fail(ErrorCode::InvalidArgument,
         "{} is a store that has been opened for writing, and not the work of pushes alone; have "
         "it in a folder, and use: ckptdb copy",
         quote(bucket_.name()));
  }
}

void Image::fetch_manifests(std::span<const ManifestId> ids) {
  std::vector<Bucket::Move> moves;
  for (const ManifestId id : ids) {
    if (!size_if_present(folder_.layout.manifest(id))) {
      moves.push_back(move_of(folder_.layout.manifest(id)));
    }
  }
  bucket_.get(moves);
}

Manifest Image::manifest(ManifestId id) const {
  return naming_bucket([&] { return Manifest(open_listed_file(folder_.layout.manifest(id))); });
}

SegmentUses Image::list_segments() {
  SegmentUses segments;
  for (const auto& [name, size] : bucket_.list(folder_.layout.segments().filename())) {
    if (const auto id = parse_segment_name(name)) {
      segments[*id].size = size;
    }
  }
  return segments;
}

Bucket::Move Image::move_of(const Path& path) const {
  return {path.lexically_relative(folder_.layout.root()), path};
}

Bucket::Move Image::move_of(SegmentId segment, const Layout& local, std::uint64_t size) const {
  return {move_of(folder_.layout.segment(segment)).name, local.segment(segment), size};
}

}  // namespace ckptdb::engine
