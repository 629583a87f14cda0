#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "support/helpers.hpp"

namespace ckptdb::test {

/// A bucket in memory, as a program would supply its own. Each store that is opened has a client
/// and a cache of its own.
class MemoryBucket {
 public:
  static constexpr const char* kUrl = "mem://bucket/run";

  enum class Verb : std::uint8_t { Read, Size, List, Upload, Create, Remove };
  struct Request {
    Verb verb;
    std::string name;
    std::function<void()> perform;  ///< May be kept, and called after the request has failed.
  };
  /// Stands between one client and the bucket. It performs the request, or throws, or both.
  using Network = std::function<void(const Request&)>;
  using Objects = std::map<std::string, std::shared_ptr<const Bytes>>;

  [[nodiscard]] OpenOptions options(Mode mode = Mode::Append, Network network = nullptr);
  [[nodiscard]] Store open(Network network = nullptr) {
    return Store::open(kUrl, options(Mode::Append, std::move(network)));
  }

  [[nodiscard]] Objects objects(std::string_view prefix = "") const;
  [[nodiscard]] std::uint64_t bytes(std::string_view prefix = "") const;
  void set_objects(Objects objects);
  void erase(const std::string& name);
  void flip_bit(const std::string& name, std::uint64_t offset);

  bool ignores_conditions = false;
  bool has_etags = true;  ///< In its listings.

 private:
  class Client;

  mutable std::mutex mutex_;
  Objects objects_;
  Scratch caches_{Scratch::kInMemory};
  int clients_ = 0;
};

[[noreturn]] void fail_request();

}  // namespace ckptdb::test
