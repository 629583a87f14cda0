// Saves a matrix twice, then reads one row of it and maps the whole.

#include <ckptdb/ckptdb.hpp>
#include <cstring>
#include <iostream>
#include <span>
#include <vector>

int main(int argc, char** argv) try {
  constexpr std::uint64_t kRows = 4096;
  constexpr std::uint64_t kColumns = 256;
  std::vector<float> weight(kRows * kColumns, 0.5F);
  const ckptdb::Value state =
      ckptdb::Dict{{"weight", ckptdb::Tensor::view(ckptdb::DType::Float32, {kRows, kColumns},
                                                   std::as_bytes(std::span(weight)))},
                   {"learning_rate", 1e-3}};

  const auto store =
      ckptdb::Store::open(argc > 1 ? argv[1] : "run", {.mode = ckptdb::Mode::Append});
  store.save(state, {.step = 1});
  weight[100 * kColumns] = 42;
  const ckptdb::SnapshotInfo info = store.save(state, {.step = 2, .properties = {{"loss", 0.25}}});
  std::cout << "the second save wrote " << info.bytes_written << " bytes\n";

  const ckptdb::Snapshot snapshot = store.snapshot(info);
  std::vector<float> row(kColumns);
  snapshot.read("weight", {{100, 101}}, std::as_writable_bytes(std::span(row)));

  const ckptdb::Mapping mapping = snapshot.map("weight");
  float first = 0;
  std::memcpy(&first, mapping.bytes().data(), sizeof first);

  std::cout << "snapshot " << info.id << ": row 100 starts with " << row[0] << ", row 0 with "
            << first << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
