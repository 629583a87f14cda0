#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "read/page_reader.hpp"
#include "write/lanes.hpp"
#include "write/page_encoder.hpp"

namespace ckptdb::engine {

/// A page table that is being rewritten.
struct OpenTable {
  TableRef of;
  /// As they are stored. A policy gives its own pages other layers.
  std::vector<Page> pages;
  /// The pages that nothing already in place can stand for.
  std::vector<std::size_t> own{};
  /// Those in the same places of the reference snapshot, as far as it has any.
  std::vector<Page> neighbours{};

  /// Null if there is none, or it is zero.
  [[nodiscard]] const Page* neighbour_of(std::size_t at) const {
    return at < neighbours.size() && !neighbours[at].is_zero() ? &neighbours[at] : nullptr;
  }
  [[nodiscard]] std::vector<Layer> own_layers() const {
    std::vector<Layer> layers;
    for (const std::size_t at : own) {
      layers.insert(layers.end(), pages[at].layers.begin(), pages[at].layers.end());
    }
    return layers;
  }
  [[nodiscard]] WordForm words() const { return word_form_of(of.record->info.dtype); }
};

/// The first of `tables` and those after it in its box, up to `most` in all.
[[nodiscard]] inline std::span<const TableRef> first_job(std::span<const TableRef> tables,
                                                         std::uint64_t most) {
  return tables.first(std::min(most, tables[0].box->tables.size() - tables[0].table));
}

/// What one thread needs in order to store pages.
class Workbench {
 public:
  Workbench(OpenSegments& source, OpenSegments& destination, Lanes& lanes)
      : source_(source), destination_(destination), lane_(lanes.borrow()) {}

  /// For the pages of the snapshot that is being rewritten.
  [[nodiscard]] PageReader& source() { return source_; }
  /// For their neighbours.
  [[nodiscard]] PageReader& destination() { return destination_; }
  [[nodiscard]] PageEncoder& encoder() { return encoder_; }

  /// All that one job appends goes into one segment.
  void begin_job() { segment_ = nullptr; }
  [[nodiscard]] Layer append(const OpenTable& table, Codec codec, ByteView bytes) {
    segment_ = segment_ != nullptr ? segment_ : &lane_->segment();
    const std::uint64_t alignment =
        codec == Codec::Raw ? raw_alignment(table.of.is_whole_box()) : 1;
    // Past the cache, so that reading it back asks the disk.
    const auto content = static_cast<std::uint8_t>(codec);
    return {codec, segment_->append(content, bytes, alignment, Caching::Bypass).extent};
  }

 private:
  PageReader source_;
  PageReader destination_;
  PageEncoder encoder_;
  Lanes::Borrowed lane_;
  SegmentWriter* segment_ = nullptr;
};

/// How a rewrite stores a snapshot's own pages. A job is consecutive tables of one box, but for
/// those that are shared whole. Many threads use a policy at once.
class Policy {
 public:
  Policy() = default;
  Policy(const Policy&) = delete;
  Policy& operator=(const Policy&) = delete;
  virtual ~Policy() = default;

  [[nodiscard]] virtual bool shares_single_pages() const { return true; }
  [[nodiscard]] virtual std::uint64_t tables_in_a_job() const { return 1; }
  /// Whether the new manifest may point to this extent of the old.
  [[nodiscard]] virtual bool may_keep(const Extent& extent) const = 0;
  /// It reads nothing.
  [[nodiscard]] virtual bool has_work(std::span<const OpenTable> job) const = 0;
  virtual void store(std::span<OpenTable> job, Workbench& bench) const = 0;
};

}  // namespace ckptdb::engine
