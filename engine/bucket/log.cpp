#include "bucket/log.hpp"

#include <algorithm>
#include <cerrno>
#include <thread>
#include <utility>

#include "core/fail.hpp"
#include "core/workers.hpp"
#include "history/file_history.hpp"
#include "io/fork.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {
namespace {

/// A record is deleted only once this many have followed it.
constexpr std::size_t kKeptRecords = 8;

}  // namespace

BucketLog::Listing BucketLog::list() const {
  Listing listing{objects_.list(layout_.log()), {}};
  for (const auto& [name, entry] : listing.names) {
    if (const auto number = parse_log_record_name(name)) {
      listing.records.emplace(*number, entry);
    }
  }
  return listing;
}

bool BucketLog::is_log_of(const Listing& listing, const Uuid& store) const {
  return listing.names.contains(layout_.log_owner(store).filename());
}

/// Since the listing, the record may have been deleted, and its number taken by a writer that had
/// lost. That writer's record is sound, and shows a history that never was. The ETag rules it out,
/// and so does a log that is still too short for the deletion.
SharedRecord BucketLog::read_record(std::uint64_t number, const ObjectStore::Entry& listed) const {
  const auto [file, etag] = objects_.read_whole(layout_.log_record(number), listed.size);
  const bool has_listed_etag = !etag.empty() && etag == listed.etag;
  if (!file || (!has_listed_etag && list().newest() >= number + kKeptRecords)) {
    return nullptr;
  }
  return std::make_shared<const LogRecord>(read_log_record(*file, number));
}

/// A bucket that has only taken pushes without put-if-absent, or that a folder was uploaded to, is
/// laid out as a folder is. Its first change starts the log.
SharedRecord BucketLog::read_catalog() const {
  const auto size = objects_.size_of(layout_.catalog());
  auto file = size ? objects_.read_whole(layout_.catalog(), *size).file : nullptr;
  if (!file) {
    return nullptr;
  }
  LogRecord record;
  record.read_catalog(std::move(file));
  const auto manifests = objects_.list(layout_.snapshots(), parse_manifest_name);
  const SnapshotId end = manifests.empty() ? 0 : manifests.rbegin()->first.snapshot + 1;
  replay_commits(record.catalog, end, [&](ManifestId id) {
    const Path path = layout_.manifest(id);
    auto manifest =
        manifests.contains(id) ? objects_.read_whole(path, manifests.at(id)).file : nullptr;
    if (!manifest) {
      fail(ErrorCode::Corruption, "{} is missing", quote(path.native()));
    }
    return Manifest(std::move(manifest));
  });
  return std::make_shared<const LogRecord>(std::move(record));
}

SharedRecord BucketLog::try_read() {
  const SharedRecord known = last();
  // An object that is deleted before it is read has been replaced by a later record.
  for (std::optional<std::uint64_t> missed;;) {
    const Listing listing = list();
    const std::uint64_t newest = listing.newest();
    if (std::exchange(missed, newest) == newest) {
      if (newest != 0) {
        fail(ErrorCode::Corruption, "{} is missing", quote(layout_.log_record(newest).native()));
      }
      return nullptr;
    }
    SharedRecord record;
    if (newest == 0) {
      // Once there is a log, its manifests would pass for commits that follow the catalog.
      const auto damage = corruption_in([&] { record = read_catalog(); });
      if ((damage || record) && list().newest() != 0) {
        continue;
      }
      if (damage) {
        throw Error(*damage);
      }
    } else if (known && known->number == newest && is_log_of(listing, known->catalog.store)) {
      record = known;
    } else {
      record = read_record(newest, listing.records.at(newest));
    }
    if (record) {
      remember(record, known, listing);
      return record;
    }
  }
}

SharedRecord BucketLog::read() {
  SharedRecord record = try_read();
  if (!record) {
    throw Error("find the store", layout_.root(), ENOENT);
  }
  return record;
}

LogRecord BucketLog::read_past_damage() const {
  const Listing listing = list();
  SharedRecord sound;
  for (auto next = listing.records.rbegin(); !sound && next != listing.records.rend(); ++next) {
    succeeds_undamaged([&] { sound = read_record(next->first, next->second); });
  }
  LogRecord record = sound ? *sound : LogRecord();
  record.number = listing.newest();
  record.writers.clear();
  return record;
}

/// Another thread may have found a later record since `in_place_of` was the last.
void BucketLog::remember(const SharedRecord& record, const SharedRecord& in_place_of,
                         const Listing& listing) {
  std::set<Extent> noted;
  for (const auto& entry : listing.names) {
    if (const auto extent = parse_damage_note_name(entry.first)) {
      noted.insert(*extent);
    }
  }
  const auto lock = hold_off_forks();
  if (last_ == in_place_of || record->number > last_->number) {
    last_ = record;
    noted_damage_ = std::move(noted);
  }
}

SharedRecord BucketLog::last() const {
  const auto lock = hold_off_forks();
  return last_;
}

std::set<Extent> BucketLog::noted_damage() const {
  const auto lock = hold_off_forks();
  return noted_damage_;
}

void BucketLog::note_damage(std::span<const Extent> extents) {
  for (const Extent& extent : extents) {
    (void)objects_.create(layout_.damage_note_in_log(extent), {});
    const auto lock = hold_off_forks();
    noted_damage_.insert(extent);
  }
}

bool BucketLog::try_append(LogRecord& record, std::uint64_t writer, const OpenOptions& options) {
  constexpr std::size_t kMostWriters = 256;
  const std::uint64_t number = ++record.number;
  record.writers.push_back(writer);
  if (record.writers.size() > kMostWriters) {
    record.writers.erase(record.writers.begin());
  }
  const Bytes encoded = encode_log_record(record);
  const Path path = layout_.log_record(number);
  const SharedRecord known = last();
  // A refusal may be on account of this writer's own first try, which has yet to show in a listing.
  for (Contention contention(options, layout_.log());; contention.pause()) {
    bool is_created = false;
    const auto failure = error_in(has_code<ErrorCode::Storage>,
                                  [&] { is_created = objects_.create(path, encoded); });
    const Listing listing = list();
    if (is_created && listing.newest() == number) {
      remember(std::make_shared<const LogRecord>(record), known, listing);
      tidy(listing, record);
      return true;
    }
    if (listing.newest() >= number) {
      const auto winner = read()->writer_of(number);
      if (!winner) {
        throw Error(ETIMEDOUT, path,
                    fmt::format("cannot tell whether the change to {} was made, since too many "
                                "other changes have followed it",
                                quote(layout_.root().native())));
      }
      if (winner == writer) {
        tidy(listing, record);
      }
      return winner == writer;
    }
    if (failure) {
      throw Error(*failure);
    }
  }
}

/// Keeps the listing short. The older records that stay are for repair.
void BucketLog::tidy(const Listing& listing, const LogRecord& record) {
  std::vector<Path> unneeded;
  for (const auto& entry : listing.names) {
    const auto number = parse_log_record_name(entry.first);
    const auto note = parse_damage_note_name(entry.first);
    if ((number && listing.records.size() >= 2 * kKeptRecords &&
         *number + kKeptRecords <= record.number) ||
        (note && record.catalog.damaged.contains(*note))) {
      unneeded.push_back(layout_.log() / entry.first);
    }
  }
  // A catalog that stayed beside the log would show an old history to whoever downloads the bucket.
  const bool is_new = !is_log_of(listing, record.catalog.store);
  if (is_new) {
    unneeded.push_back(layout_.catalog());
  }
  try_to([&] {
    objects_.remove(unneeded);
    if (is_new) {
      (void)objects_.create(layout_.log_owner(record.catalog.store), {});
    }
  });
}

void Contention::pause() {
  constexpr unsigned kMostTries = 8;
  constexpr std::chrono::microseconds kShortest{1000};
  constexpr std::chrono::microseconds kLongest{1'000'000};
  const auto now = Clock::now();
  if (now - start_ > options_.lock_timeout) {
    throw Error("wait any longer for other writers to let a change into", log_, ETIMEDOUT);
  }
  allow_interruption(options_);
  // The rival needs about as long as this writer's last try took.
  tries_ = std::min(tries_ + 1, kMostTries);
  const auto longest = std::clamp(
      std::chrono::ceil<std::chrono::microseconds>(now - last_try_) * tries_, kShortest, kLongest);
  std::this_thread::sleep_for(
      std::chrono::microseconds(random_number() % static_cast<std::uint64_t>(longest.count())));
  last_try_ = Clock::now();
}

}  // namespace ckptdb::engine
