#include "write/box_writer.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/shape.hpp"
#include "core/strided_copy.hpp"
#include "core/workers.hpp"
#include "read/page_reader.hpp"
#include "write/lanes.hpp"

namespace ckptdb::engine {
namespace {

constexpr std::uint64_t kVectorAlignment = 64;
/// Pages of different versions can be mapped side by side wherever system pages are no larger.
constexpr std::uint64_t kMappingAlignment = 64 * kKiB;

/// One page table's worth of one box.
struct Job {
  const BoxToWrite* target;
  std::uint64_t table;

  [[nodiscard]] const Paging& paging() const { return target->box->paging; }
  [[nodiscard]] ByteRange range() const { return paging().table_range(table); }
  [[nodiscard]] PageTable& result() const { return target->box->tables[table]; }

  /// One page out of the bytes of the whole table.
  [[nodiscard]] ByteView page_in(ByteView bytes, std::uint64_t page) const {
    const ByteRange wanted = paging().page_range(table, page);
    return bytes.subspan(wanted.offset - range().offset, wanted.size);
  }
};

/// Goes by the hash and not the bytes, which the caller might have changed since it was taken.
bool is_zero_page(ByteView bytes, const Hash& hash) {
  struct Zeros {
    std::size_t size = 0;
    Hash hash;
  };
  thread_local Zeros last;
  if (bytes.front() != std::byte{0} || bytes.back() != std::byte{0}) {
    return false;
  }
  if (last.size != bytes.size()) {
    last = {bytes.size(), hash_of(Bytes(bytes.size()))};
  }
  return hash == last.hash;
}

using BytesUsed = std::map<SegmentId, std::uint64_t>;

/// What the workers of one commit share.
class Ledger {
 public:
  /// Whether `table` is the first with this content. If not, it will become a copy of the first.
  bool claim(const Content& content, PageTable& table) {
    const std::scoped_lock lock(mutex_);
    const auto [first, is_first] = claimed_.try_emplace(content, &table);
    if (!is_first) {
      copies_.emplace_back(first->second, &table);
    }
    return is_first;
  }

  void add(const BytesUsed& used) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [segment, bytes] : used) {
      used_[segment] += bytes;
    }
  }

  WrittenBoxes finish(const SegmentSizes& written, const Base& base) {
    for (const auto& [from, to] : copies_) {
      *to = *from;
    }
    WrittenBoxes result;
    for (const auto& [segment, used] : used_) {
      const bool is_new = written.contains(segment);
      const std::uint64_t size = is_new ? written.at(segment) : base.size_of(segment);
      // A page that two different tables list is counted twice.
      result.segments[segment] = {size, std::min(used, size)};
      result.bytes += is_new ? size : 0;
    }
    return result;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<Content, const PageTable*, Content::Hasher> claimed_;
  std::vector<std::pair<const PageTable*, PageTable*>> copies_;
  BytesUsed used_;
};

/// Does one batch of jobs, on one thread.
class BatchWriter {
 public:
  BatchWriter(const WriteSettings& settings, Ledger& ledger, Lanes& lanes, SegmentFiles& files)
      : settings_(settings), ledger_(ledger), lanes_(lanes), reader_(files) {}

  void write(const Job& job) {
    const ByteView bytes = plain_bytes(job);
    std::vector<Page> pages(job.paging().pages_in(job.table));
    for (std::size_t at = 0; at < pages.size(); ++at) {
      pages[at].hash = hash_of(job.page_in(bytes, at));
    }
    const Content content{digest_of(pages), bytes.size()};
    if ((settings_.share_equal_tables && !ledger_.claim(content, job.result())) ||
        try_share_table(content, job.result())) {
      return;
    }
    const std::vector<Page> earlier = earlier_pages(job, content);
    for (std::size_t at = 0; at < pages.size(); ++at) {
      const ByteView page = job.page_in(bytes, at);
      if (at < earlier.size() && earlier[at].hash == pages[at].hash &&
          settings_.base.can_share(earlier[at])) {
        pages[at] = earlier[at];
      } else if (!is_zero_page(page, pages[at].hash)) {
        pages[at].layers = {write_raw(job, page, pages[at].hash)};
      }
    }
    count(pages);
    if (pages.size() == 1) {
      job.result() = std::move(pages[0]);
    } else {
      unwritten_tables_.push_back({&job.result(), content.digest, encode_page_table(pages)});
    }
  }

  /// Tables go last, so that they do not come between the pages of a tensor.
  void finish() {
    for (const UnwrittenTable& table : unwritten_tables_) {
      const auto stored = lane().segment().append(kPageTableContent, table.bytes, 1);
      *table.result = StoredTable{stored.extent, stored.checksum, table.digest};
      count(stored.extent);
    }
    ledger_.add(used_);
  }

 private:
  struct UnwrittenTable {
    PageTable* result;
    Hash digest;
    Bytes bytes;
  };

  Lane& lane() {
    if (!lane_) {
      lane_ = lanes_.borrow();
    }
    return *lane_;
  }

  /// The caller's own memory if it is row-major and little-endian, else a gathered copy.
  ByteView plain_bytes(const Job& job) {
    const Tensor& source = *job.target->source;
    const ByteRange range = job.range();
    const auto* memory = std::get_if<Memory>(&source.data);
    if (memory == nullptr) {
      const auto staged = lane().staging().take(range.size);
      std::get<ByteSource>(source.data)(range.offset, staged);
      return staged;
    }
    const StridedCopy copy(source.dtype, source.shape, strides_of(source, *memory),
                           row_major_strides(source.dtype, source.shape), memory->big_endian);
    if (copy.is_plain()) {
      return {memory->data + range.offset, range.size};
    }
    const auto staged = lane().staging().take(range.size);
    const std::uint64_t item = item_size(source.dtype);
    copy.run(range.offset / item, range.size / item, memory->data, 0, staged.data(),
             -static_cast<std::int64_t>(range.offset));
    return staged;
  }

  /// None if the table is damaged.
  std::vector<Page> read_table(const Box& box, std::uint64_t table) {
    std::vector<Page> pages;
    succeeds_undamaged([&] { pages = reader_.pages_of(box, table); });
    return pages;
  }

  bool try_share_table(const Content& content, PageTable& result) {
    const Base& base = settings_.base;
    const Base::TableIn* equal = base.find_table(content);
    if (equal == nullptr) {
      return false;
    }
    const PageTable& table = equal->box->tables[equal->table];
    const auto* stored = std::get_if<StoredTable>(&table);
    const std::vector<Page> pages = read_table(*equal->box, equal->table);
    if (pages.empty() || (stored != nullptr && !base.can_share(stored->extent)) ||
        !std::ranges::all_of(pages, [&](const Page& page) { return base.can_share(page); })) {
      return false;
    }
    if (stored != nullptr) {
      count(stored->extent);
    }
    count(pages);
    result = table;
    return true;
  }

  /// The parent's pages that are most likely to equal the job's, one for one.
  std::vector<Page> earlier_pages(const Job& job, const Content& content) {
    if (const Base::TableIn* equal = settings_.base.find_table(content)) {
      return read_table(*equal->box, equal->table);
    }
    const Box* box = settings_.base.find_box(job.target->name, *job.target->box);
    return box != nullptr && job.table < box->tables.size() ? read_table(*box, job.table)
                                                            : std::vector<Page>();
  }

  Layer write_raw(const Job& job, ByteView page, const Hash& hash) {
    // A box of one page is mapped whole or not at all, which works from any offset.
    const bool is_stitched = job.paging().bytes > job.paging().page_size;
    const auto stored = lane().segment().append(static_cast<std::uint8_t>(Codec::Raw), page,
                                                is_stitched ? kMappingAlignment : kVectorAlignment);
    if (stored.checksum != hash) {
      fail(ErrorCode::Conflict, "{} changed while it was being saved", cite_node(job.target->name));
    }
    return {Codec::Raw, stored.extent};
  }

  /// With its padding and its entry in the footer, or a segment of tiny tensors would look sparse.
  void count(const Extent& extent) {
    constexpr std::uint64_t kFooterEntryBytes = 20;
    used_[extent.segment] += round_up(extent.size, kVectorAlignment) + kFooterEntryBytes;
  }

  void count(std::span<const Page> pages) {
    for (const Page& page : pages) {
      for (const Layer& layer : page.layers) {
        count(layer.extent);
      }
    }
  }

  const WriteSettings& settings_;
  Ledger& ledger_;
  Lanes& lanes_;
  Lanes::Borrowed lane_{nullptr, {}};
  PageReader reader_;
  std::vector<UnwrittenTable> unwritten_tables_;
  BytesUsed used_;
};

}  // namespace

WrittenBoxes write_boxes(std::span<const BoxToWrite> boxes, Lease& lease,
                         const WriteSettings& settings) {
  std::vector<Job> jobs;
  std::vector<std::uint64_t> job_bytes;
  for (const BoxToWrite& target : boxes) {
    for (std::uint64_t table = 0; table < target.box->tables.size(); ++table) {
      job_bytes.push_back(jobs.emplace_back(Job{&target, table}).range().size);
    }
  }
  Ledger ledger;
  Lanes lanes(lease);
  SegmentFiles files(settings.store.layout, SegmentFiles::Pattern::Scattered);
  Workers workers(settings.store.options.threads, settings.progress);
  workers.run(job_bytes, [&](Batch batch) {
    BatchWriter writer(settings, ledger, lanes, files);
    for (std::size_t at = batch.first; at < batch.last; ++at) {
      writer.write(jobs[at]);
      workers.finished(job_bytes[at]);
    }
    writer.finish();
  });
  return ledger.finish(lanes.finish(), settings.base);
}

}  // namespace ckptdb::engine
