#include "replicate/bucket_history.hpp"

#include <mutex>

#include "core/fail.hpp"
#include "core/workers.hpp"
#include "format/segment.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {

BucketHistory::BucketHistory(Bucket& bucket) : bucket_(bucket), folder_{Layout(bucket.scratch())} {
  make_folder(folder_.layout.snapshots());
}

std::optional<Catalog> BucketHistory::fetch_catalog(Mode mode) {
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

void BucketHistory::refuse_a_store() {
  if (bucket_.list("").contains(folder_.layout.lock().filename())) {
    fail(ErrorCode::InvalidArgument,
         "{} is a store that has been opened for writing, and not the work of pushes alone; have "
         "it in a folder, and use: ckptdb copy",
         quote(bucket_.name()));
  }
}

void BucketHistory::fetch_manifests(std::span<const ManifestId> ids) {
  std::vector<Bucket::Move> moves;
  for (const ManifestId id : ids) {
    if (!size_if_present(folder_.layout.manifest(id))) {
      moves.push_back(move_of(folder_.layout.manifest(id)));
    }
  }
  bucket_.get(moves);
}

Manifest BucketHistory::manifest(ManifestId id) const {
  return naming_bucket([&] { return Manifest(open_listed_file(folder_.layout.manifest(id))); });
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

Bucket::Move BucketHistory::move_of(SegmentId segment, const Layout& local,
                                    std::uint64_t size) const {
  return {move_of(folder_.layout.segment(segment)).name, local.segment(segment), size};
}

namespace {

void check_segment(const File& file, SegmentId id, std::uint64_t size,
                   const std::set<Extent>& known, Workers& workers) {
  if (file.size() != size) {
    fail(ErrorCode::Corruption, "{} has {} bytes, not {}", quote(file.path().native()), file.size(),
         size);
  }
  file.expect_sequential_reads();
  for (const FooterEntry& entry : read_segment_footer(file, id)) {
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

std::map<SegmentId, std::string> check_segments(const Layout& layout, const SegmentUses& segments,
                                                const std::set<Extent>& known,
                                                const OpenOptions& options) {
  std::vector<SegmentId> ids;
  std::vector<std::uint64_t> sizes;
  for (const auto& [id, use] : segments) {
    ids.push_back(id);
    sizes.push_back(use.size);
  }
  const Progress interruptible = [&](std::uint64_t /*done*/, std::uint64_t /*total*/) {
    if (options.while_waiting) {
      options.while_waiting();
    }
  };
  std::mutex mutex;
  std::map<SegmentId, std::string> problems;
  Workers workers(options.threads, interruptible, kFewestReaders);
  workers.run(sizes, [&](Batch batch) {
    for (std::size_t at = batch.first; at < batch.last; ++at) {
      try {
        check_segment(open_listed_file(layout.segment(ids[at])), ids[at], sizes[at], known,
                      workers);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::Corruption) {
          throw;
        }
        const std::scoped_lock lock(mutex);
        problems.emplace(ids[at], error.what());
      }
    }
  });
  return problems;
}

}  // namespace ckptdb::engine
