#include "support/memory_bucket.hpp"

#include <cerrno>
#include <utility>

#include "io/file.hpp"

namespace ckptdb::test {
namespace {

/// To hash a segment for each request would slow the tests.
std::string etag_of(const std::string& name, const Bytes& bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return name.starts_with("segments/") ? "" : std::to_string(std::hash<std::string_view>()(text));
}

}  // namespace

class MemoryBucket::Client final : public ObjectStore {
 public:
  Client(MemoryBucket& bucket, Network network) : bucket_(bucket), network_(std::move(network)) {}

  std::optional<Reply> read(const std::string& name, std::uint64_t offset,
                            std::span<std::byte> out) override {
    const auto object = find(Verb::Read, name);
    return object ? std::optional(
                        Reply{engine::copy_from(*object, offset, out), etag_of(name, *object)})
                  : std::nullopt;
  }

  std::optional<std::uint64_t> size_of(const std::string& name) override {
    const auto object = find(Verb::Size, name);
    return object ? std::optional(object->size()) : std::nullopt;
  }

  std::map<std::string, Entry> list(const std::string& folder) override {
    const std::string prefix = folder.empty() ? "" : folder + "/";
    return request(
        Verb::List, folder, [prefix, has_etags = bucket_.has_etags](const Objects& objects) {
          std::map<std::string, Entry> entries;
          for (const auto& [name, bytes] : objects) {
            if (name.starts_with(prefix)) {
              const std::size_t slash = name.find('/', prefix.size());
              const std::size_t end = slash == std::string::npos ? name.size() : slash + 1;
              entries[name.substr(prefix.size(), end - prefix.size())] = {
                  bytes->size(), has_etags ? etag_of(name, *bytes) : ""};
            }
          }
          return entries;
        });
  }

  std::unique_ptr<Upload> upload(const std::string& name) override {
    return std::make_unique<Parts>(*this, name);
  }

  bool create(const std::string& name, std::span<const std::byte> bytes) override {
    const auto object = std::make_shared<const Bytes>(bytes.begin(), bytes.end());
    return request(Verb::Create, name, [=, always = bucket_.ignores_conditions](Objects& objects) {
      return objects.emplace(name, object).second || always;
    });
  }

  void remove(std::span<const std::string> names) override {
    request(Verb::Remove, names[0],
            [all = std::vector(names.begin(), names.end())](Objects& objects) {
              for (const std::string& name : all) {
                objects.erase(name);
              }
              return true;
            });
  }

 private:
  struct Parts final : Upload {
    Parts(Client& of, std::string as) : client(of), name(std::move(as)) {}

    void append(std::span<const std::byte> more) override {
      bytes->insert(bytes->end(), more.begin(), more.end());
    }
    void finish() override {
      client.request(Verb::Upload, name, [key = name, object = bytes](Objects& objects) {
        return objects[key] = object;
      });
    }

    Client& client;
    std::string name;
    std::shared_ptr<Bytes> bytes = std::make_shared<Bytes>();
  };

  template <typename Work>
  std::invoke_result_t<Work, Objects&> request(Verb verb, const std::string& name, Work work) {
    const auto result = std::make_shared<std::invoke_result_t<Work, Objects&>>();
    const Request sent{verb, name, [=, &bucket = bucket_] {
                         const std::scoped_lock lock(bucket.mutex_);
                         *result = work(bucket.objects_);
                       }};
    network_ ? network_(sent) : sent.perform();
    return *result;
  }

  std::shared_ptr<const Bytes> find(Verb verb, const std::string& name) {
    return request(verb, name, [name](const Objects& objects) {
      return objects.contains(name) ? objects.at(name) : nullptr;
    });
  }

  MemoryBucket& bucket_;
  Network network_;
};

OpenOptions MemoryBucket::options(Mode mode, Network network) {
  const std::scoped_lock lock(mutex_);
  const auto client = std::make_shared<Client>(*this, std::move(network));
  return {.mode = mode,
          .threads = 1,
          .connect =
              [client](const std::string& /*url*/) { return std::shared_ptr<ObjectStore>(client); },
          .cache = caches_ / std::to_string(++clients_)};
}

MemoryBucket::Objects MemoryBucket::objects(std::string_view prefix) const {
  const std::scoped_lock lock(mutex_);
  Objects found = objects_;
  std::erase_if(found, [&](const auto& object) { return !object.first.starts_with(prefix); });
  return found;
}

std::uint64_t MemoryBucket::bytes(std::string_view prefix) const {
  std::uint64_t total = 0;
  for (const auto& object : objects(prefix)) {
    total += object.second->size();
  }
  return total;
}

void MemoryBucket::set_objects(Objects objects) {
  const std::scoped_lock lock(mutex_);
  objects_ = std::move(objects);
  for (const auto& cache : fs::directory_iterator(caches_.path())) {
    fs::remove_all(cache.path());
  }
}

void MemoryBucket::erase(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  objects_.erase(name);
}

void MemoryBucket::flip_bit(const std::string& name, std::uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  Bytes bytes = *objects_.at(name);
  bytes.at(offset) ^= std::byte{1};
  objects_[name] = std::make_shared<const Bytes>(std::move(bytes));
}

// EIO, which from a file would mean a bad sector.
void fail_request() { throw Error(EIO, "request", "the request failed"); }

}  // namespace ckptdb::test
