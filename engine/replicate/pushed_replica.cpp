#include "replicate/pushed_replica.hpp"

#include "core/fail.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {

PushedReplica::PushedReplica(Bucket& bucket, Mode mode)
    : bucket_(bucket),
      mode_(mode),
      folder_{.layout = Layout(bucket.scratch()), .options = {.mode = mode}} {
  make_folder(folder_.layout.snapshots());
  published_ = fetch_catalog();
  if (mode == Mode::Read && !published_) {
    fail(ErrorCode::NotFound, "nothing has been pushed to {}", quote(bucket_.name()));
  }
  current_.emplace(folder_, published_ ? *published_ : new_catalog());
}

Catalog PushedReplica::new_catalog() const {
  const auto entries = bucket_.list("");
  if (entries.contains("catalog")) {
    fail_overtaken();
  }
  for (const auto& [name, size] : entries) {
    // Another push may have begun here, or have been cut off.
    if (!name.starts_with('.') && !is_catalog_draft(name)) {
      fail(ErrorCode::InvalidArgument,
           "{} holds other files, such as {}; choose a new or empty place", quote(bucket_.name()),
           quote(name));
    }
  }
  return {.store = random_uuid()};
}

void PushedReplica::add_files(const Change& change) {
  std::vector<Bucket::Move> moves;
  for (const auto& [id, path] : change.segments) {
    moves.push_back(move_of(id, path, size_if_present(path).value_or(0)));
  }
  for (const auto& [id, draft] : change.manifests) {
    write_file(folder_.layout.manifest(id), {*bytes_in(draft)}, {});
    moves.push_back(move_of(folder_.layout.manifest(id)));
  }
  bucket_.put(moves);
}

void PushedReplica::replace_catalog(const Catalog& catalog) {
  if (published_ == catalog) {
    return;
  }
  const Layout& layout = folder_.layout;
  write_file(layout.new_catalog(), {encode_catalog(catalog)}, {});
  bucket_.put_if({move_of(layout.catalog()).name, layout.new_catalog()}, [&] {
    if (fetch_catalog() != published_) {
      fail_overtaken();
    }
  });
  // Some file systems report a rename that they have not made.
  if (const auto found = fetch_catalog(); found == published_) {
    fail(ErrorCode::Unsupported,
         "nothing was published, because {} kept its old catalog; a push needs a file system on "
         "which a rename replaces a file",
         quote(bucket_.name()));
  } else if (found != catalog) {
    fail_overtaken();
  }
  published_ = catalog;
  current_.emplace(folder_, catalog);
}

void PushedReplica::fail_overtaken() const {
  fail(ErrorCode::Conflict, "another push has changed {} meanwhile; push again",
       quote(bucket_.name()));
}

std::optional<Catalog> PushedReplica::fetch_catalog() {
  const Bucket::Move catalog = move_of(folder_.layout.catalog());
  const auto entries = bucket_.list("");
  // In either case the catalog would not list every snapshot.
  if (entries.contains(folder_.layout.lock().filename())) {
    fail(ErrorCode::InvalidArgument,
         "{} is a store that has been opened for writing, and not the work of pushes alone; have "
         "it in a folder, and use: ckptdb copy",
         quote(bucket_.name()));
  }
  if (entries.contains(folder_.layout.log().filename()) &&
      entries.contains(folder_.layout.probe().filename())) {
    fail(
        ErrorCode::InvalidArgument,
        "{} is a store with a log, which takes a client that has put-if-absent; open it by its URL",
        quote(bucket_.name()));
  }
  if (!entries.contains(catalog.name)) {
    return std::nullopt;
  }
  bucket_.get({&catalog, 1});
  return rewording_corruption([&](const char* message) { return describe_damage(message); },
                              [&] {
                                const CatalogFile file(std::make_unique<File>(
                                    File::open(catalog.local, File::Access::Read)));
                                if (mode_ == Mode::Append) {
                                  file.check_writable();
                                }
                                return file.read();
                              });
}

void PushedReplica::fetch_manifests(std::span<const ManifestId> ids) {
  std::vector<Bucket::Move> moves;
  for (const ManifestId id : ids) {
    if (const Path path = folder_.layout.manifest(id); !size_if_present(path)) {
      moves.push_back(move_of(path));
    }
  }
  bucket_.get(moves);
}

SegmentUses PushedReplica::lacking(const SegmentUses& segments) {
  SegmentUses lacked = segments;
  if (!lacked.empty()) {
    for (const auto& [name, size] : bucket_.list(folder_.layout.segments().filename())) {
      if (const auto id = parse_segment_name(name);
          id && lacked.contains(*id) && lacked.at(*id).size == size) {
        lacked.erase(*id);
      }
    }
  }
  return lacked;
}

void PushedReplica::download(const SegmentUses& segments, const Layout& into,
                             SegmentMover& /*mover*/) {
  std::vector<Bucket::Move> moves;
  for (const auto& [id, use] : segments) {
    moves.push_back(move_of(id, into.segment(id), use.size));
  }
  bucket_.get(moves);
}

ManifestDraft PushedReplica::write_manifest(SnapshotId /*id*/, ByteView file) {
  return std::make_shared<const Bytes>(file.begin(), file.end());
}

/// The generation comes from the content, so that no push overwrites another's manifest of the same
/// id. The shift leaves room for later generations.
std::uint64_t PushedReplica::generation_for(SnapshotId /*id*/, const ManifestDraft& draft) {
  return hash_of(*bytes_in(draft)).low >> 3U;
}

bool PushedReplica::try_publish(const SegmentUses& /*needed*/,
                                const std::map<SegmentId, Path>& files, SegmentMover& /*mover*/,
                                const Complete& complete) {
  Change change{.segments = files};
  complete(*this, change);
  publish(*this, change);
  return true;
}

Bucket::Move PushedReplica::move_of(const Path& path) const {
  return {path.lexically_relative(folder_.layout.root()), path};
}

Bucket::Move PushedReplica::move_of(SegmentId segment, Path local, std::uint64_t size) const {
  return {move_of(folder_.layout.segment(segment)).name, std::move(local), size};
}

}  // namespace ckptdb::engine
