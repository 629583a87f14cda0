#include <algorithm>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "write/table_writer.hpp"

namespace ckptdb::engine {
namespace {

class EditedTable {
 public:
  EditedTable(const TableJob& job, const TableWriter& out)
      : job_(job), out_(out), base_(out.settings.base), edit_(*job.target->edit) {}

  void write() {
    const auto changes = job_.changes();
    std::vector<Page> pages = earlier_pages();
    if (std::ranges::all_of(changes, [](PageChange each) { return each == PageChange::None; }) &&
        try_share(pages)) {
      return;
    }
    for (std::size_t at = 0; at < pages.size(); ++at) {
      const PageChange change = changes.empty() ? PageChange::None : changes[at];
      pages[at] = change == PageChange::None ? carry(at, pages[at]) : store(at, pages[at], change);
    }
    out_.pages.write_table(std::move(pages), job_.result());
  }

 private:
  [[nodiscard]] ByteRange range_of(std::size_t at) const {
    return job_.paging().page_range(job_.table, at);
  }

  std::vector<Page> earlier_pages() {
    if (edit_.origin != nullptr) {
      return out_.pages.reader().pages_of(*edit_.origin, job_.table);
    }
    std::vector<Page> zeros(job_.paging().pages_in(job_.table));
    for (std::size_t at = 0; at < zeros.size(); ++at) {
      zeros[at].hash = hash_of_zeros(range_of(at).size);
    }
    return zeros;
  }

  bool try_share(const std::vector<Page>& pages) {
    return !out_.ledger.claim({digest_of(pages), job_.range().size}, job_.result()) ||
           (edit_.origin != nullptr &&
            out_.pages.try_share_table(edit_.origin->tables[job_.table], pages, job_.result()));
  }

  Page carry(std::size_t at, const Page& earlier) {
    if (base_.can_keep(earlier)) {
      return out_.pages.keep(earlier);
    }
    const ByteView bytes = out_.pages.reader().view(earlier, range_of(at).size);
    return out_.pages.write_plain(job_.describe(bytes, earlier.hash), Caching::Keep);
  }

  Page store(std::size_t at, const Page& earlier, PageChange change) {
    const ByteRange range = range_of(at);
    const NewPage fresh = job_.describe(edit_.bytes.subspan(range.offset, range.size),
                                        edit_.hashes[range.offset / job_.paging().page_size]);
    const std::uint64_t room =
        change == PageChange::Written ? job_.room_for_patch(base_, earlier, at) : 0;
    const auto before = out_.pages.reader().view(earlier, range.size);
    if (auto page = room > 0 ? out_.pages.try_patch(fresh, earlier, before, room) : std::nullopt) {
      return std::move(*page);
    }
    return change == PageChange::Flatten ? out_.pages.write_raw(fresh, Caching::Keep)
                                         : out_.pages.write_plain(fresh, Caching::Keep);
  }

  const TableJob& job_;
  const TableWriter& out_;
  const ParentPages& base_;
  const BoxEdit& edit_;
};

}  // namespace

void write_edited_table(const TableJob& job, const TableWriter& out) {
  with_context([&] { return "cannot commit " + quote_node(job.target->name); },
               [&] { EditedTable(job, out).write(); });
}

}  // namespace ckptdb::engine
