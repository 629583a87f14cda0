#include "support/helpers.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "io/file.hpp"

namespace ckptdb::test {

bool is_long_run() {
  return std::getenv("CKPTDB_LONG") != nullptr;  // NOLINT(concurrency-mt-unsafe): nothing sets it.
}

Scratch::Scratch(const fs::path& parent) {
  std::string name = parent / "ckptdb-test-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    throw Error("create", name, errno);
  }
  path_ = name;
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

Store open_to_append(const fs::path& path, unsigned threads) {
  return Store::open(path, {.mode = Mode::Append, .threads = threads});
}

Bytes random_bytes(std::uint64_t size, std::uint64_t seed) {
  Bytes bytes(size + sizeof seed);
  std::byte* out = bytes.data();
  std::uint64_t state = seed * 0x9e3779b97f4a7c15 + 1;
  for (std::uint64_t at = 0; at < size; at += sizeof state) {
    state ^= state << 13U;
    state ^= state >> 7U;
    state ^= state << 17U;
    std::memcpy(out + at, &state, sizeof state);
  }
  bytes.resize(size);
  return bytes;
}

Tensor tensor_over(const Bytes& bytes) { return Tensor::view(DType::UInt8, {bytes.size()}, bytes); }

Value state_of(const Blobs& blobs) {
  Dict state;
  for (const auto& [name, bytes] : blobs) {
    state.emplace_back(name, tensor_over(bytes));
  }
  return state;
}

Bytes read_all(const Snapshot& snapshot, std::string_view name) {
  const TensorInfo& info = snapshot.tensor(name);
  Bytes bytes(byte_size(info.dtype, info.shape));
  snapshot.read(name, {}, bytes);
  return bytes;
}

bool same_bytes(std::span<const std::byte> a, std::span<const std::byte> b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

bool holds(const Snapshot& snapshot, const Blobs& blobs) {
  const auto names = snapshot.names();
  return names.size() == blobs.size() && std::ranges::all_of(names, [&](const std::string& name) {
           return blobs.contains(name) && same_bytes(read_all(snapshot, name), blobs.at(name));
         });
}

std::optional<Error> error_of(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

bool fails(ErrorCode code, std::string_view text, const std::function<void()>& work) {
  const auto error = error_of(work);
  if (error && error->code() == code &&
      std::string_view(error->what()).find(text) != std::string_view::npos) {
    return true;
  }
  std::printf("got code %d: %s\n", error ? static_cast<int>(error->code()) : -1,
              error ? error->what() : "no error");
  return false;
}

Bytes read_file(const fs::path& path) {
  Bytes bytes(fs::file_size(path));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(bytes.size()));
  return bytes;
}

void overwrite_file(const fs::path& path, std::span<const std::byte> bytes) {
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(bytes.data()),
             static_cast<std::streamsize>(bytes.size()));
}

void flip_bit(const fs::path& path, std::uint64_t offset, unsigned bit) {
  const auto file = engine::File::open(path, engine::File::Access::Update);
  Bytes byte = file.read_bytes(offset, 1);
  byte[0] ^= std::byte{1} << bit;
  file.write(offset, byte);
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

std::uint64_t bytes_in(const fs::path& folder) {
  std::uint64_t total = 0;
  for (const fs::path& file : files_in(folder)) {
    total += fs::file_size(file);
  }
  return total;
}

std::vector<SnapshotId> ids_of(const std::vector<SnapshotInfo>& infos) {
  std::vector<SnapshotId> ids(infos.size());
  std::ranges::transform(infos, ids.begin(), &SnapshotInfo::id);
  return ids;
}

}  // namespace ckptdb::test
