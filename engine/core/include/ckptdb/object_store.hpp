/// @file
/// The interface that a program implements to keep a store in a bucket. OpenOptions::connect gives
/// it to the engine, which has no HTTP client of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ckptdb/export.hpp"

namespace ckptdb {

/// The objects under one prefix of a bucket. Names are relative to the prefix, and are ASCII.
///
/// The engine calls it from many threads at once, and keeps it for as long as the store, or any
/// snapshot or mapping from the store, lives. It uses the memory of an argument only during the
/// call. An object appears whole or not at all, and reads and listings show every write and removal
/// that has returned.
///
/// Credentials, time limits and retries are the implementation's. It reports failure by throwing a
/// Storage Error, whose message has no secret in it. A write or removal that throws may still take
/// effect, even later.
class CKPTDB_API ObjectStore {
 public:
  /// An object that is being written, by one thread at a time. Unless finish() is called, the
  /// object never appears.
  class Upload {
   public:
    virtual ~Upload() = default;

    /// Waits while the bucket is behind, so that the memory in use stays bounded.
    virtual void append(std::span<const std::byte> bytes) = 0;
    /// Returns once the object is durable.
    virtual void finish() = 0;
  };

  /// An object in a listing.
  struct Entry {
    std::uint64_t size = 0;
    /// Differs between two objects of one name whose bytes differ. A client that has no ETags
    /// leaves it empty, which costs one more listing for each read of the history.
    std::string etag;
  };

  /// The outcome of a read.
  struct Reply {
    std::size_t count = 0;  ///< The number of bytes.
    std::string etag;       ///< Of the object that they all came from, as a listing gives it.
  };

  ObjectStore() = default;
  ObjectStore(const ObjectStore&) = delete;
  ObjectStore& operator=(const ObjectStore&) = delete;
  virtual ~ObjectStore() = default;

  /// Fills `out`, which is not empty, from `offset` on. The bytes are fewer only where the object
  /// ends. Returns nothing if the object is missing.
  [[nodiscard]] virtual std::optional<Reply> read(const std::string& name, std::uint64_t offset,
                                                  std::span<std::byte> out) = 0;

  /// Nothing if the object is missing.
  [[nodiscard]] virtual std::optional<std::uint64_t> size_of(const std::string& name) = 0;

  /// Every object that lies directly in `folder`, or with "" at the top, by the rest of its name.
  /// A folder in it is listed with a slash at the end of its name.
  [[nodiscard]] virtual std::map<std::string, Entry> list(const std::string& folder) = 0;

  /// Begins an object of any size.
  [[nodiscard]] virtual std::unique_ptr<Upload> upload(const std::string& name) = 0;

  /// Put-if-absent, for a small object. Returns false, and changes nothing, if the name is taken or
  /// another request is taking it. Of calls that race for a name, at most one may succeed.
  [[nodiscard]] virtual bool create(const std::string& name, std::span<const std::byte> bytes) = 0;

  /// Succeeds for an object that is missing already.
  virtual void remove(std::span<const std::string> names) = 0;
};

}  // namespace ckptdb
