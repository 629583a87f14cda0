#include "torch/archive.hpp"

#include <zip.h>

#include <algorithm>
#include <cerrno>
#include <mutex>

#include "common/stream_file.hpp"

namespace ckptdb::formats::torch {

/// libzip is for one thread at a time.
struct Archive::Open {
  /// A compressed entry cannot seek, so it is read up to the place, from its start if need be.
  void read(const zip_stat_t& entry, std::uint64_t offset, std::span<std::byte> out) {
    const std::scoped_lock lock(mutex);
    const bool can_seek = entry.comp_method == ZIP_CM_STORE;
    if (!file || index != entry.index || (!can_seek && position > offset)) {
      file.reset(zip_fopen_index(zip.get(), index = entry.index, 0));
      position = 0;
    }
    bool is_sound = file != nullptr;
    if (is_sound && can_seek && position != offset) {
      is_sound = zip_fseek(file.get(), static_cast<zip_int64_t>(position = offset), SEEK_SET) == 0;
    }
    for (Bytes passed; is_sound && position < offset;) {
      passed.resize(std::min<std::uint64_t>(offset - position, 1U << 20U));
      is_sound = fill(passed);
    }
    if (!is_sound || !fill(out)) {
      fail(entry);
    }
  }

  /// libzip compares the CRC when it is asked for more after the end.
  void check(const zip_stat_t& entry) {
    const std::scoped_lock lock(mutex);
    file.reset(zip_fopen_index(zip.get(), index = entry.index, 0));
    Bytes buffer(std::min<std::uint64_t>(entry.size + 1, 1U << 20U));
    zip_int64_t count = file ? 1 : -1;
    for (position = 0; count > 0 && position <= entry.size;
         position += static_cast<std::uint64_t>(count)) {
      count = zip_fread(file.get(), buffer.data(), buffer.size());
    }
    if (count != 0 || position != entry.size) {
      fail(entry);
    }
    file.reset();
  }

  bool fill(std::span<std::byte> out) {
    position += out.size();
    return out.empty() ||
           zip_fread(file.get(), out.data(), out.size()) == static_cast<zip_int64_t>(out.size());
  }

  [[noreturn]] void fail(const zip_stat_t& entry) {
    const std::string cause = file ? zip_file_strerror(file.get()) : zip_strerror(zip.get());
    file.reset();
    malformed("its entry {} is damaged or cut short ({})", quote(entry.name), cause);
  }

  std::uint64_t size_on_disk = 0;
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip{nullptr, zip_discard};
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file{nullptr, zip_fclose};
  zip_uint64_t index = 0;
  std::uint64_t position = 0;
  std::uint64_t found_bytes = 0;
  std::mutex mutex;
};

Archive::Archive(const Path& path) : open_(std::make_shared<Open>()) {
  open_->size_on_disk = size_of_file(path);
  open_->zip.reset(zip_open(path.c_str(), ZIP_RDONLY, nullptr));
  const char* first = open_->zip ? zip_get_name(open_->zip.get(), 0, ZIP_FL_ENC_RAW) : nullptr;
  if (first == nullptr) {
    malformed("it is truncated or damaged: its zip directory cannot be read");
  }
  folder_ = std::string(first).substr(0, std::string(first).find('/') + 1);
}

std::optional<Blob> Archive::find(const std::string& name) const {
  zip_stat_t entry;
  const auto stat = [&](zip_flags_t flags) {
    return zip_stat(open_->zip.get(), (folder_ + name).c_str(), flags, &entry) == 0;
  };
  // The first is by a hash table, and the second by a search that takes any bytes as a name.
  if (!stat(0) && !stat(ZIP_FL_ENC_RAW)) {
    return std::nullopt;
  }
  check_expansion(open_->found_bytes += std::min(entry.size, limits::kTensorBytes),
                  open_->size_on_disk);
  // PyTorch can be told to leave the CRCs out.
  if (entry.crc != 0) {
    open_->check(entry);
  }
  return Blob{entry.size, [open = open_, entry](std::uint64_t offset, std::span<std::byte> out) {
                open->read(entry, offset, out);
              }};
}

}  // namespace ckptdb::formats::torch
