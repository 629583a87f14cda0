#include "maintenance/page_checker.hpp"

#include <cerrno>
#include <utility>
#include <vector>

#include "core/workers.hpp"

namespace ckptdb::engine {
namespace {

/// About 100 MB of memory, and half a terabyte of pages. Past it, some are read more than once.
constexpr std::size_t kMostRemembered = 2'000'000;

struct TableToCheck {
  const TensorRecord* record;
  const Box* box;
  std::uint64_t table;
};

}  // namespace

std::optional<std::string> damage_in(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::Corruption && error.system_error() != EIO) {
      throw;
    }
    return error.what();
  }
}

PageChecker::Findings PageChecker::check(const PinnedSnapshot& snapshot,
                                         std::span<const TensorRecord* const> records,
                                         const Progress& progress) {
  std::vector<TableToCheck> jobs;
  std::vector<std::uint64_t> job_bytes;
  for (const TensorRecord* record : records) {
    for (const Box& box : record->boxes) {
      for (std::uint64_t table = 0; table < box.tables.size(); ++table) {
        jobs.push_back({record, &box, table});
        job_bytes.push_back(box.paging.table_range(table).size);
      }
    }
  }
  Findings findings;
  SegmentFiles files(snapshot.store().layout, SegmentFiles::Pattern::Sequential);
  Workers workers(snapshot.store().options.threads, progress, kFewestReaders);
  workers.run(job_bytes, [&](Batch batch) {
    PageReader reader(files);
    for (std::size_t at = batch.first; at < batch.last; ++at) {
      if (auto damage = check_table(reader, *jobs[at].box, jobs[at].table)) {
        const std::scoped_lock lock(mutex_);
        findings.emplace(jobs[at].record, std::move(*damage));
      }
      workers.finished(job_bytes[at]);
    }
  });
  return findings;
}

std::optional<std::string> PageChecker::check_table(PageReader& reader, const Box& box,
                                                    std::uint64_t table) {
  const auto* stored = std::get_if<StoredTable>(&box.tables[table]);
  const Hash key = stored != nullptr ? hash_of(std::as_bytes(std::span(stored, 1))) : Hash();
  if (stored != nullptr && is_known_sound(key)) {
    return std::nullopt;
  }
  std::vector<Page> pages;
  auto damage = damage_in([&] { pages = reader.pages_of(box, table); });
  if (damage && stored != nullptr) {
    const std::scoped_lock lock(mutex_);
    damaged_.insert(stored->extent);
  }
  // It goes on past the first bad page, because the next save must avoid them all.
  for (std::size_t at = 0; at < pages.size(); ++at) {
    auto found = check_page(reader, pages[at], box.paging.page_range(table, at).size);
    if (!damage) {
      damage = std::move(found);
    }
  }
  if (!damage && stored != nullptr) {
    remember_sound(key);
  }
  return damage;
}

std::optional<std::string> PageChecker::check_page(PageReader& reader, const Page& page,
                                                   std::uint64_t size) {
  const Hash key = hash_of(encode_page_table({&page, 1}));
  if (page.is_zero() || is_known_sound(key)) {
    return std::nullopt;
  }
  auto damage = damage_in([&] { (void)reader.view(page, size); });
  if (!damage) {
    remember_sound(key);
    return std::nullopt;
  }
  const std::scoped_lock lock(mutex_);
  for (const Layer& layer : page.layers) {
    damaged_.insert(layer.extent);
  }
  return damage;
}

bool PageChecker::is_known_sound(const Hash& key) {
  const std::scoped_lock lock(mutex_);
  return sound_.contains(key);
}

void PageChecker::remember_sound(const Hash& key) {
  const std::scoped_lock lock(mutex_);
  if (sound_.size() == kMostRemembered) {
    sound_.clear();
  }
  sound_.insert(key);
}

}  // namespace ckptdb::engine
