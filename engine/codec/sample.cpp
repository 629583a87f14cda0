#include "codec/sample.hpp"

#include <cstring>
#include <functional>
#include <numeric>

namespace ckptdb::engine {

Sample sample_of(ByteView page, std::uint64_t word_size) {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const std::uint64_t words = page.size() / word_size;
  Sample sample{};
  for (std::size_t at = 0; at < sample.size(); ++at) {
    // Multiples of the golden ratio spread evenly, and fall in no one column of a matrix.
    const std::uint64_t position = ((at + 1) * kGoldenRatio >> 32U) * words >> 32U;
    std::uint64_t word = 0;
    std::memcpy(&word, &page[position * word_size], word_size);
    sample[at] = static_cast<std::uint8_t>(word * kGoldenRatio >> 56U);
  }
  return sample;
}

bool look_alike(const Sample& a, const Sample& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0, std::plus<>(), std::equal_to<>()) >=
         4;
}

}  // namespace ckptdb::engine
