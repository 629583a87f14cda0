#pragma once

// A bucket's log: numbered records, of which the newest is the store's history. Creating the next
// number with put-if-absent is the only step that changes the history, so any number of writers are
// safe without a lock.
//
// Old records are deleted, so a writer that has stalled can create a number for the second time.
// Readers take only the newest record, and check that it is the object that they listed. A writer
// looks at that record to learn whether it won.

#include <memory>
#include <set>
#include <vector>

#include "bucket/objects.hpp"
#include "ckptdb/options.hpp"
#include "format/log_record.hpp"

namespace ckptdb::engine {

using SharedRecord = std::shared_ptr<const LogRecord>;

/// Safe for many threads.
class BucketLog {
 public:
  explicit BucketLog(const BucketObjects& objects) : objects_(objects) {}

  /// The newest record, which takes one request if it has not changed. Null if the bucket has no
  /// history. Throws Corruption if the record is damaged.
  [[nodiscard]] SharedRecord try_read();
  /// As try_read(), but throws if there is no history.
  SharedRecord read();
  /// For repair: the newest sound record, or an empty one, under the number of the newest record.
  [[nodiscard]] LogRecord read_past_damage() const;

  /// What the last look at the log found, with no request. The record is null before the first.
  [[nodiscard]] SharedRecord last() const;
  [[nodiscard]] std::set<Extent> noted_damage() const;
  void note_damage(std::span<const Extent> extents);

  /// Makes `record`, a changed copy of the newest, the next record, and gives it its number.
  /// Returns false if another writer was first. `writer` is a random id. If this throws, the record
  /// may or may not be there.
  [[nodiscard]] bool try_append(LogRecord& record, std::uint64_t writer,
                                const OpenOptions& options);

 private:
  struct Listing {
    std::map<std::string, ObjectStore::Entry> names;
    std::map<std::uint64_t, ObjectStore::Entry> records;  ///< By their numbers.

    [[nodiscard]] std::uint64_t newest() const {
      return records.empty() ? 0 : records.rbegin()->first;
    }
  };

  [[nodiscard]] Listing list() const;
  [[nodiscard]] bool is_log_of(const Listing& listing, const Uuid& store) const;
  /// Both are null if the object has been deleted.
  [[nodiscard]] SharedRecord read_record(std::uint64_t number,
                                         const ObjectStore::Entry& listed) const;
  [[nodiscard]] SharedRecord read_catalog() const;
  void remember(const SharedRecord& record, const SharedRecord& in_place_of,
                const Listing& listing);
  void tidy(const Listing& listing, const LogRecord& record);

  const BucketObjects& objects_;
  const Layout& layout_ = objects_.layout();
  // Guarded by hold_off_forks().
  SharedRecord last_;
  std::set<Extent> noted_damage_;
};

/// Pauses at random between the tries of a writer that others keep overtaking.
class Contention {
 public:
  Contention(const OpenOptions& options, Path log) : options_(options), log_(std::move(log)) {}

  /// Throws ETIMEDOUT once the store's lock_timeout has passed.
  void pause();

 private:
  using Clock = std::chrono::steady_clock;

  const OpenOptions& options_;
  Path log_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_try_ = start_;
  unsigned tries_ = 0;
};

}  // namespace ckptdb::engine
