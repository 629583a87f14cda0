#include "write/box_writer.hpp"

#include <vector>

#include "core/workers.hpp"
#include "write/table_writer.hpp"

namespace ckptdb::engine {

WrittenBoxes write_boxes(std::span<const BoxToWrite> boxes, Lease& lease,
                         const WriteSettings& settings) {
  std::vector<TableJob> jobs;
  std::vector<std::uint64_t> job_bytes;
  for (const BoxToWrite& target : boxes) {
    for (std::uint64_t table = 0; table < target.box->tables.size(); ++table) {
      job_bytes.push_back(jobs.emplace_back(TableJob{&target, table}).cost());
    }
  }
  Ledger ledger(jobs.size());
  Lanes lanes(lease);
  OpenSegments files(settings.store, OpenSegments::Pattern::Scattered);
  Workers workers(settings.store.options.threads, settings.progress);
  workers.run(job_bytes, [&](Batch batch) {
    PageWriter pages(settings.base, lanes, files);
    Scrubber scrubber(settings.store, settings.scrub_turns);
    const TableWriter tables{settings, ledger, pages, scrubber};
    for (std::size_t at = batch.first; at < batch.last; ++at) {
      if (jobs[at].target->edit != nullptr) {
        write_edited_table(jobs[at], tables);
      } else {
        write_saved_table(jobs[at], tables);
      }
      workers.finished(job_bytes[at]);
    }
    ledger.add(pages.finish());
  });
  return ledger.finish(lanes.finish(), settings.base);
}

}  // namespace ckptdb::engine
