#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/strided_copy.hpp"
#include "write/table_writer.hpp"

namespace ckptdb::engine {
namespace {

class SavedTable {
 public:
  SavedTable(const TableJob& job, const TableWriter& out)
      : job_(job), out_(out), base_(out.settings.base) {}

  void write() {
    if (out_.settings.take_staged) {
      staged_ = out_.settings.take_staged(*job_.target->box, job_.table);
    }
    staged_ ? describe_staged() : describe_source();
    std::vector<Page> pages(fresh_.size());
    std::ranges::transform(fresh_, pages.begin(), &NewPage::page);
    const Content content{digest_of(pages), job_.range().size};
    if (out_.settings.share_equal_tables && !out_.ledger.claim(content, job_.result())) {
      return;
    }
    if (const ParentPages::TableIn* equal = base_.find_table(content)) {
      if (read_earlier(*equal->box, equal->table) &&
          out_.scrubber.passes(*equal->box, equal->table) &&
          out_.pages.try_share_table(equal->box->tables[equal->table], earlier_, job_.result())) {
        return;
      }
    } else if (const Box* box = base_.find_box(job_.target->name, *job_.target->box);
               box != nullptr && job_.table < box->tables.size()) {
      read_earlier(*box, job_.table);
    }
    for (std::size_t at = 0; at < pages.size(); ++at) {
      pages[at] = store(at);
    }
    out_.pages.write_table(std::move(pages), job_.result());
  }

 private:
  void describe_source() {
    const ByteView bytes = bytes_of_table();
    for (std::uint64_t at = 0; at < job_.paging().pages_in(job_.table); ++at) {
      const ByteRange range = job_.paging().page_range(job_.table, at);
      const ByteView page = bytes.subspan(range.offset - job_.range().offset, range.size);
      fresh_.push_back(job_.describe(page, hash_of(page)));
    }
  }

  /// A page that was not copied has no bytes until they turn out to be needed.
  void describe_staged() {
    for (const auto& [copy, stored] : *staged_) {
      const ByteView page(copy.get(), copy ? size_of(fresh_.size()) : 0);
      fresh_.push_back(copy ? job_.describe(page, hash_of(page))
                            : NewPage{.page = {.hash = stored.hash, .sample = stored.sample}});
    }
  }

  const NewPage& with_bytes(std::size_t at) {
    if (fresh_[at].bytes.empty()) {
      const auto bytes =
          out_.pages.staging(job_.range().size).subspan(at * job_.paging().page_size, size_of(at));
      with_context(
          [&] {
            return quote(job_.target->name) +
                   " had not changed, so this save took no copy of it, and the stored one cannot "
                   "be read; save again";
          },
          [&] { out_.pages.reader().read((*staged_)[at].stored, bytes); });
      fresh_[at] = job_.describe(bytes, fresh_[at].page.hash);
    }
    return fresh_[at];
  }

  [[nodiscard]] std::uint64_t size_of(std::size_t at) const {
    return job_.paging().page_range(job_.table, at).size;
  }

  [[nodiscard]] std::uint64_t earlier_size(std::size_t at) const {
    return earlier_paging_.page_range(earlier_table_, at).size;
  }

  /// In the caller's own memory if they lie so there, else in a gathered copy.
  ByteView bytes_of_table() {
    const ByteRange range = job_.range();
    if (const auto plain = plain_bytes(*job_.target->source)) {
      return plain->subspan(range.offset, range.size);
    }
    const auto staged = out_.pages.staging(range.size);
    gather(*job_.target->source, range.offset, staged);
    return staged;
  }

  /// Returns whether it met no damage.
  bool read_earlier(const Box& box, std::uint64_t table) {
    if (damage_in([&] { earlier_ = out_.pages.reader().pages_of(box, table); })) {
      return false;
    }
    earlier_paging_ = box.paging;
    earlier_table_ = table;
    // Only what may be built on is scrubbed, so a save in which everything changes reads nothing.
    std::vector<Scrubber::SizedPage> due;
    for (std::size_t at = 0; at < std::min(fresh_.size(), earlier_.size()); ++at) {
      if (out_.scrubber.turns().cover(earlier_[at]) && base_.can_keep(earlier_[at]) &&
          (is_same(at) || room_for_patch(at) > 0)) {
        due.push_back({&earlier_[at], earlier_size(at)});
      }
    }
    failed_ = out_.scrubber.failures_among(due);
    return failed_.empty();
  }

  Page store(std::size_t at) {
    if (at >= earlier_.size() || std::ranges::count(failed_, &earlier_[at]) > 0) {
      return out_.pages.write_plain(with_bytes(at), Caching::Keep);
    }
    std::optional<Page> page;
    succeeds_undamaged([&] { page = build_on_earlier(at); });
    // What changes throughout at every save will not be read back to make a patch.
    return page ? std::move(*page)
                : out_.pages.write_plain(with_bytes(at),
                                         is_alike(at) ? Caching::Keep : Caching::Bypass);
  }

  std::optional<Page> build_on_earlier(std::size_t at) {
    if (is_same(at) && base_.can_keep(earlier_[at])) {
      return out_.pages.keep(earlier_[at]);
    }
    const std::uint64_t room = room_for_patch(at);
    if (room == 0 || failures_allowed_ == 0 || earlier_size(at) != size_of(at)) {
      return std::nullopt;
    }
    --failures_allowed_;
    const NewPage& fresh = with_bytes(at);
    std::span<std::byte> before;
    if (damage_in([&] { before = out_.pages.reader().view(earlier_[at], fresh.bytes.size()); })) {
      return std::nullopt;
    }
    auto page = out_.pages.try_patch(fresh, earlier_[at], before, room);
    failures_allowed_ += page ? 2 : 0;
    if (page && !std::exchange(has_read_ahead_, true)) {
      read_ahead(at + 1);
    }
    return page;
  }

  void read_ahead(std::size_t first) {
    std::vector<Layer> layers;
    for (std::size_t at = first; at < std::min(fresh_.size(), earlier_.size()); ++at) {
      if (room_for_patch(at) > 0) {
        layers.insert(layers.end(), earlier_[at].layers.begin(), earlier_[at].layers.end());
      }
    }
    out_.pages.reader().read_ahead(layers);
  }

  [[nodiscard]] bool is_same(std::size_t at) const {
    return earlier_[at].hash == fresh_[at].page.hash;
  }
  [[nodiscard]] bool is_alike(std::size_t at) const {
    return look_alike(earlier_[at].sample, fresh_[at].page.sample);
  }
  [[nodiscard]] std::uint64_t room_for_patch(std::size_t at) const {
    return is_alike(at) && !is_same(at) ? job_.room_for_patch(base_, earlier_[at], at) : 0;
  }

  const TableJob& job_;
  const TableWriter& out_;
  const ParentPages& base_;
  std::shared_ptr<const StagedTable> staged_;
  std::vector<NewPage> fresh_;
  /// The parent's pages that are most likely to equal these, one for one.
  std::vector<Page> earlier_;
  Paging earlier_paging_;
  std::uint64_t earlier_table_ = 0;
  std::vector<const Page*> failed_;  ///< Those in `earlier_` that scrubbing has found damaged.
  /// Pages can look alike and yet differ too much for a patch. Each success earns another try.
  int failures_allowed_ = 3;
  bool has_read_ahead_ = false;
};

}  // namespace

void write_saved_table(const TableJob& job, const TableWriter& out) {
  SavedTable(job, out).write();
}

}  // namespace ckptdb::engine
