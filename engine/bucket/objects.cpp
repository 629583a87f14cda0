#include "bucket/objects.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "ckptdb/limits.hpp"
#include "core/fail.hpp"

namespace ckptdb::engine {
namespace {

/// To the engine EIO means a bad sector, and a failed request says nothing of the stored bytes.
template <typename Request>
auto requesting(const Request& request) {
  try {
    return request();
  } catch (const Error& error) {
    if (!means_damage(error)) {
      throw;
    }
    throw Error(ECOMM, error.path(), error.what());
  }
}

}  // namespace

class BucketObjects::CountedUpload final : public ObjectStore::Upload {
 public:
  CountedUpload(const BucketObjects& objects, Path path)
      : objects_(objects),
        path_(std::move(path)),
        upload_(requesting([&] { return objects.store_->upload(objects.name_of(path_)); })) {}

  void append(ByteView bytes) override {
    requesting([&] { upload_->append(bytes); });
    size_ += bytes.size();
  }

  void finish() override {
    objects_.traffic_->count_request(0, size_);
    const auto failure =
        error_in(has_code<ErrorCode::Storage>, [&] { requesting([&] { upload_->finish(); }); });
    std::optional<std::uint64_t> found;
    if (failure && (!try_to([&] { found = objects_.size_of(path_); }) || found != size_)) {
      throw Error(*failure);
    }
  }

 private:
  const BucketObjects& objects_;
  Path path_;
  std::unique_ptr<Upload> upload_;
  std::uint64_t size_ = 0;
};

std::string BucketObjects::name_of(const Path& path) const {
  const std::string& whole = path.native();
  return whole.substr(std::min(whole.size(), layout_.root().native().size() + 1));
}

std::optional<ObjectStore::Reply> BucketObjects::read(const Path& path, std::uint64_t offset,
                                                      std::span<std::byte> out) const {
  if (out.empty()) {
    return ObjectStore::Reply();
  }
  auto reply = requesting([&] { return store_->read(name_of(path), offset, out); });
  traffic_->count_request(reply ? reply->count : 0, 0);
  return reply;
}

std::shared_ptr<const Bytes> BucketObjects::read_bytes(const Path& path, std::uint64_t offset,
                                                       std::uint64_t size) const {
  Bytes bytes(size);
  const auto reply = read(path, offset, bytes);
  bytes.resize(reply ? reply->count : 0);
  bytes.shrink_to_fit();
  return reply ? std::make_shared<const Bytes>(std::move(bytes)) : nullptr;
}

WholeObject BucketObjects::read_whole(const Path& path, std::uint64_t size) const {
  for (;; size = 2 * size + 1) {
    // The byte past the expected end shows whether the object goes on.
    Bytes bytes(std::min(size, limits::kRecordBytes) + 1);
    auto reply = read(path, 0, bytes);
    if (!reply) {
      return {};
    }
    if (reply->count <= size || size >= limits::kRecordBytes) {
      bytes.resize(reply->count);
      return {std::make_unique<const BytesInMemory>(
                  path, std::make_shared<const Bytes>(std::move(bytes))),
              std::move(reply->etag)};
    }
  }
}

std::optional<std::uint64_t> BucketObjects::size_of(const Path& path) const {
  traffic_->count_request(0, 0);
  return requesting([&] { return store_->size_of(name_of(path)); });
}

std::map<std::string, ObjectStore::Entry> BucketObjects::list(const Path& folder) const {
  traffic_->count_request(0, 0);
  return requesting([&] { return store_->list(name_of(folder)); });
}

std::unique_ptr<ObjectStore::Upload> BucketObjects::upload(const Path& path) const {
  return std::make_unique<CountedUpload>(*this, path);
}

void BucketObjects::write(const Path& path, ByteView bytes) const {
  const auto object = upload(path);
  object->append(bytes);
  object->finish();
}

bool BucketObjects::create(const Path& path, ByteView bytes) const {
  traffic_->count_request(0, bytes.size());
  return requesting([&] { return store_->create(name_of(path), bytes); });
}

void BucketObjects::remove(std::span<const Path> paths) const {
  if (!paths.empty()) {
    std::vector<std::string> names(paths.size());
    std::ranges::transform(paths, names.begin(), [&](const Path& path) { return name_of(path); });
    traffic_->count_request(0, 0);
    requesting([&] { store_->remove(names); });
  }
}

void fail_after_grace(const Path& path) {
  fail(ErrorCode::NotFound,
       "{} has been deleted: its snapshot was pruned or compacted, and the grace period for its "
       "readers has passed; open a snapshot again, or prune with a longer grace",
       quote(path.native()));
}

}  // namespace ckptdb::engine
