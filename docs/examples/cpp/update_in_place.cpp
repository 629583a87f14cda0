// Trains a few rows of a large table at each step, with the weights and both Adam moments changed
// where they lie. A commit writes only those rows.

#include <ckptdb/ckptdb.hpp>
#include <cmath>
#include <iostream>
#include <random>
#include <span>

namespace {

constexpr std::uint64_t kRows = 1'000'000;
constexpr std::uint64_t kColumns = 64;
constexpr float kTarget = 1;

std::span<float> row_of(const ckptdb::Mapping& table, std::uint64_t row) {
  return {reinterpret_cast<float*>(table.bytes().data()) + row * kColumns, kColumns};
}

void adam(std::span<float> weight, std::span<float> mean, std::span<float> variance) {
  for (std::size_t at = 0; at < weight.size(); ++at) {
    const float gradient = weight[at] - kTarget;
    mean[at] += 0.1F * (gradient - mean[at]);
    variance[at] += 0.001F * (gradient * gradient - variance[at]);
    weight[at] -= 0.01F * mean[at] / (std::sqrt(variance[at]) + 1e-8F);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const auto store =
      ckptdb::Store::open(argc > 1 ? argv[1] : "table", {.mode = ckptdb::Mode::Append});
  const ckptdb::Transaction edit = store.edit();
  const auto table = [&](const char* name) {
    return edit.contains(name) ? edit.tensor(name)
                               : edit.create(name, ckptdb::DType::Float32, {kRows, kColumns});
  };
  const ckptdb::Mapping weight = table("model/weight");
  const ckptdb::Mapping mean = table("optimizer/state/weight/exp_avg");
  const ckptdb::Mapping variance = table("optimizer/state/weight/exp_avg_sq");

  std::mt19937_64 random(std::random_device{}());
  std::uint64_t written = 0;
  std::uint64_t row = 0;
  for (std::int64_t step = 1; step <= 10; ++step) {
    for (int count = 0; count < 100; ++count) {
      row = random() % kRows;
      adam(row_of(weight, row), row_of(mean, row), row_of(variance, row));
    }
    written += edit.commit({.step = step}).bytes_written;
  }

  float stored = 0;
  store.snapshot().read("model/weight", {{row, row + 1}, {0, 1}},
                        std::as_writable_bytes(std::span(&stored, 1)));
  std::cout << "10 commits of " << 3 * weight.bytes().size() / 1'000'000 << " MB wrote "
            << written / 1000 << " kB in all; the last row trained reads back "
            << (stored > 0 && stored == row_of(weight, row)[0] ? "the same" : "wrong") << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
