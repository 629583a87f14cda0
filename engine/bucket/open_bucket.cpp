#include "bucket/open_bucket.hpp"

#include <algorithm>
#include <cerrno>

#include "bucket/bucket_history.hpp"
#include "bucket/segments.hpp"
#include "ckptdb/internal/local_path.hpp"
#include "core/machine.hpp"
#include "history/open_folder.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {
namespace {

OpenStore connect(const Path& given, const OpenOptions& options) {
  // Only the scheme is shown, since the rest may have a password.
  const std::string scheme = given.begin()->native() + "//";
  if (!options.connect) {
    fail(ErrorCode::InvalidArgument,
         "a path that starts with {} looks like a URL, and this program has no client for buckets; "
         "the ckptdb command of the Python package has, after: pip install 'ckptdb[bucket]'",
         quote(scheme));
  }
  if (!given.native().starts_with(scheme)) {
    fail(ErrorCode::InvalidArgument,
         "a path that starts with {} looks like a URL, which needs two slashes; pass a URL as a "
         "string, since a path object drops one",
         quote(given.begin()->native() + "/"));
  }
  std::string url = given.native();
  url.resize(std::max(url.find_last_not_of('/') + 1, scheme.size()));
  count_local_ranks();
  OpenStore store{.layout = Layout(url), .options = options};
  const auto bucket = std::make_shared<OpenBucket>(store, options.connect(url));
  store.segments = segments_in(bucket);
  store.history = std::make_shared<const BucketHistory>(bucket);
  return store;
}

/// For a prefix with no history. Returns whether it is a store all the same, and a damaged one.
bool is_damaged_store(const BucketObjects& objects, bool may_create) {
  const Layout& layout = objects.layout();
  if (!objects.list(layout.snapshots(), parse_manifest_name).empty() &&
      !objects.list(layout.segments(), parse_segment_object_name).empty()) {
    return true;
  }
  for (const auto& [name, entry] : objects.list(layout.root())) {
    // Some services go on listing a folder that has been emptied.
    const bool is_empty_folder =
        name.ends_with('/') &&
        objects.list(layout.root() / name.substr(0, name.size() - 1)).empty();
    // A push without put-if-absent may have been cut off here.
    if (name.starts_with('.') || is_empty_folder || is_catalog_draft(name)) {
      continue;
    }
    if (!may_create) {
      fail(ErrorCode::NotFound, "{} is not a ckptdb store", quote(layout.root().native()));
    }
    fail(ErrorCode::InvalidArgument,
         "{} is not a ckptdb store and holds other files, such as {}; choose a new or empty prefix",
         quote(layout.root().native()), quote(name));
  }
  if (!may_create) {
    throw Error("find the store", layout.root(), ENOENT);
  }
  return false;
}

/// This also finds out early whether the keys may write.
void check_put_if_absent(const BucketObjects& objects) {
  const Path probe = objects.layout().probe();
  for (int tries = 0; tries < 2; ++tries) {
    if (!objects.create(probe, {})) {
      return;
    }
  }
  try_to([&] { objects.remove({&probe, 1}); });
  fail(ErrorCode::Unsupported,
       "the service at {} ignores conditional writes (put-if-absent), so two writers could lose "
       "each other's commits; it can be read, and can take pushes one at a time",
       quote(objects.layout().root().native()));
}

/// Null if there is no store, and one may be created.
SharedRecord find_history(const OpenStore& store) {
  OpenBucket& bucket = bucket_of(store);
  SharedRecord record = bucket.log.try_read();
  if (record) {
    return record;
  }
  bool is_damaged = false;
  const auto refusal = error_in(has_code<ErrorCode::InvalidArgument>, [&] {
    is_damaged = is_damaged_store(bucket.objects, store.options.mode == Mode::Append);
  });
  // Another process may have created the store during the listing.
  record = refusal || is_damaged ? bucket.log.try_read() : nullptr;
  if (refusal && !record) {
    throw Error(*refusal);
  }
  if (is_damaged && !record) {
    fail(ErrorCode::Corruption, "{} is missing", quote(store.layout.log().native()));
  }
  return record;
}

}  // namespace

OpenStore locate_store(const Path& path, const OpenOptions& options) {
  if (!is_url(path)) {
    return locate_folder(path, options);
  }
  OpenStore store = connect(path, options);
  bool is_there = true;
  succeeds_undamaged([&] { is_there = find_history(store) != nullptr; });
  if (!is_there) {
    throw Error("find the store", store.layout.root(), ENOENT);
  }
  return store;
}

OpenStore open_store(const Path& path, const OpenOptions& options) {
  if (!is_url(path)) {
    return open_folder(path, options);
  }
  OpenStore store = connect(path, options);
  OpenBucket& bucket = bucket_of(store);
  SharedRecord record = store.advising_repair([&] { return find_history(store); });
  if (options.mode == Mode::Append) {
    if (record && record->refusal) {
      throw Error(*record->refusal);
    }
    check_put_if_absent(bucket.objects);
  }
  if (!record) {
    LogRecord first{.catalog = {.store = random_uuid()}};
    (void)bucket.log.try_append(first, random_number(), options);
    record = bucket.log.last();
  }
  store.uuid = record->catalog.store;
  return store;
}

}  // namespace ckptdb::engine
