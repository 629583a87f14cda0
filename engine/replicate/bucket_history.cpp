#include "replicate/bucket_history.hpp"

#include <mutex>

#include "core/fail.hpp"
#include "core/workers.hpp"
#include "format/segment.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {

BucketHistory::BucketHistory(Bucket& bucket, Mode mode)
    : bucket_(bucket), mode_(mode), folder_{Layout(bucket.scratch())} {
  make_folder(folder_.layout.snapshots());
  if (mode == Mode::Read) {
    refuse_a_store();
  }
  published_ = fetch_catalog();
  if (mode == Mode::Read && !published_) {
    fail(ErrorCode::NotFound, "nothing has been pushed to {}", quote(bucket_.name()));
  }
  current_.emplace(folder_, published_ ? *published_ : new_catalog());
}

Catalog BucketHistory::new_catalog() const {
  const auto entries = bucket_.list("");
  if (entries.contains("catalog")) {
    fail_overtaken();
  }
  for (const auto& [name, size] : entries) {
    // Another push may have begun here, or have been cut off.
    const bool is_catalog_draft = name.starts_with("catalog.") && name.ends_with(".new");
    if (!name.starts_with('.') && !is_catalog_draft) {
      fail(ErrorCode::InvalidArgument,
           "{} holds other files, such as {}; choose a new or empty place", quote(bucket_.name()),
           quote(name));
    }
  }
  return {.store = random_uuid()};
}

void BucketHistory::add_files(const Change& change) {
  std::vector<Bucket::Move> moves;
  for (const auto& [id, path] : change.segments) {
    moves.push_back(move_of(id, path, size_if_present(path).value_or(0)));
  }
  for (const auto& [id, path] : change.manifests) {
    moves.push_back({move_of(folder_.layout.manifest(id)).name, path});
  }
  bucket_.put(moves);
}

void BucketHistory::replace_catalog(const Catalog& catalog) {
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

void BucketHistory::fail_overtaken() const {
  fail(ErrorCode::Conflict, "another push has changed {} meanwhile; push again",
       quote(bucket_.name()));
}

std::optional<Catalog> BucketHistory::fetch_catalog() {
  const Bucket::Move catalog = move_of(folder_.layout.catalog());
  if (!bucket_.list("").contains(catalog.name)) {
    return std::nullopt;
  }
  bucket_.get({&catalog, 1});
  return naming_bucket([&] {
    const CatalogFile file(File::open(catalog.local, File::Access::Read));
    if (mode_ == Mode::Append) {
      file.check_writable();
    }
    return file.read();
  });
}

void BucketHistory::refuse_a_store() {
  if (bucket_.list("").contains(folder_.layout.lock().filename())) {
    fail(ErrorCode::InvalidArgument,
         "{} is a store that has been opened for writing, and not the work of pushes alone; have "
         "it in a folder, and use: ckptdb copy",
         quote(bucket_.name()));
  }
}

std::string BucketHistory::describe_damage(std::string_view problem) const {
  return fmt::format("what was fetched from {} is damaged: {}", quote(bucket_.name()), problem);
}

ManifestId BucketHistory::manifest_id(SnapshotId id) const {
  return {id, current_->catalog().snapshots.at(id).generation};
}

void BucketHistory::fetch_manifests(std::span<const SnapshotId> ids) {
  std::vector<Bucket::Move> moves;
  for (const SnapshotId id : ids) {
    if (const Path path = folder_.layout.manifest(manifest_id(id)); !size_if_present(path)) {
      moves.push_back(move_of(path));
    }
  }
  bucket_.get(moves);
}

Manifest BucketHistory::manifest(SnapshotId id) const {
  return naming_bucket([&] { return folder_.open_manifest(manifest_id(id)); });
}

SegmentUses BucketHistory::list_segments() {
  SegmentUses segments;
  for (const auto& [name, size] : bucket_.list(folder_.layout.segments().filename())) {
    if (const auto id = parse_segment_name(name)) {
      segments[*id].size = size;
    }
  }
  return segments;
}

Bucket::Move BucketHistory::move_of(const Path& path) const {
  return {path.lexically_relative(folder_.layout.root()), path};
}

Bucket::Move BucketHistory::move_of(SegmentId segment, Path local, std::uint64_t size) const {
  return {move_of(folder_.layout.segment(segment)).name, std::move(local), size};
}

namespace {

void check_segment(const Readable& file, SegmentId id, std::uint64_t size,
                   const std::set<Extent>& known, Workers& workers) {
  if (file.size() != size) {
    fail(ErrorCode::Corruption, "{} has {} bytes, not {}", quote(file.path().native()), file.size(),
         size);
  }
  for (const FooterEntry& entry : read_segment_footer(file, id)) {
    if (entry.content == kStepPatchContent) {
      continue;  // No page needs it, and whoever applies it checks the result.
    }
    if (!known.contains({id, entry.offset, entry.size})) {
      (void)read_checked(file, entry.offset, entry.size, entry.checksum);
    }
    workers.finished(entry.size);
  }
}

}  // namespace

SegmentUses check_manifest(const Manifest& manifest) {
  (void)manifest.records();
  (void)manifest.read_encoded_tree();
  return manifest.read_segments();
}

std::map<SegmentId, std::string> check_segments(const SegmentStore& store,
                                                const SegmentUses& segments,
                                                const std::set<Extent>& known,
                                                const OpenOptions& options) {
  std::vector<SegmentId> ids;
  std::vector<std::uint64_t> sizes;
  for (const auto& [id, use] : segments) {
    ids.push_back(id);
    sizes.push_back(use.size);
  }
  std::mutex mutex;
  std::map<SegmentId, std::string> problems;
  const Progress progress = interruptible(options);
  Workers workers(options.threads, progress, kFewestReaders);
  workers.run(sizes, [&](Batch batch) {
    for (std::size_t at = batch.first; at < batch.last; ++at) {
      const auto error = corruption_in([&] {
        check_segment(*store.open(ids[at], ReadPattern::Sequential), ids[at], sizes[at], known,
                      workers);
      });
      if (const std::scoped_lock lock(mutex); error) {
        problems.emplace(ids[at], error->what());
      }
    }
  });
  return problems;
}

}  // namespace ckptdb::engine
