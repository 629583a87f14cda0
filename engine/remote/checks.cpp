#include "remote/checks.hpp"

#include <mutex>

#include "core/fail.hpp"
#include "core/workers.hpp"
#include "format/segment.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {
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
