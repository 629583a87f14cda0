#include "measure.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <future>

#include "numbers.hpp"

namespace ckptdb::cli {
namespace {

using Items = std::span<const std::byte>;

/// So many items stay in the processor's cache as numbers.
constexpr std::size_t kItemsAtOnce = 4096;

/// Halves `slice` until its pieces are small enough to hold, and visits them in order.
void for_each_piece(DType dtype, const Slice& slice,
                    const std::function<void(const Slice&, std::uint64_t bytes)>& visit) {
  constexpr std::uint64_t kLargestPiece = std::uint64_t{32} << 20U;
  const Shape lengths = lengths_of(slice);
  if (const std::uint64_t bytes = byte_size(dtype, lengths); bytes <= kLargestPiece) {
    visit(slice, bytes);
    return;
  }
  const auto dim = static_cast<std::size_t>(
      std::ranges::find_if(lengths, [](std::uint64_t length) { return length > 1; }) -
      lengths.begin());
  Slice first = slice;
  Slice second = slice;
  first[dim].stop = second[dim].start = slice[dim].start + lengths[dim] / 2 * slice[dim].step;
  for_each_piece(dtype, first, visit);
  for_each_piece(dtype, second, visit);
}

Items read_into(Bytes& memory, const Snapshot& snapshot, const std::string& name,
                const Slice& piece, std::uint64_t bytes) {
  memory.resize(std::max<std::size_t>(memory.size(), bytes));
  snapshot.read(name, piece, std::span(memory).first(bytes));
  return Items(memory).first(bytes);
}

/// Each batch is centred on its own mean, so a large mean costs the deviation no precision.
void add_numbers(Statistics& all, std::vector<double>& numbers) {
  all.numbers += numbers.size();
  std::erase_if(numbers, [&](double number) {
    all.nans += std::isnan(number) ? 1U : 0U;
    all.infinities += std::isinf(number) ? 1U : 0U;
    return !std::isfinite(number);
  });
  if (numbers.empty()) {
    return;
  }
  const auto count = static_cast<double>(numbers.size());
  double offset = 0;
  for (const double number : numbers) {
    all.zeros += number == 0 ? 1U : 0U;
    all.least = std::min(all.least, number);
    all.greatest = std::max(all.greatest, number);
    offset += number - numbers[0];
  }
  const double mean = numbers[0] + offset / count;
  for (const double number : numbers) {
    all.squared_deviations += (number - mean) * (number - mean);
  }
  const auto earlier = static_cast<double>(all.finite);
  const double shift = mean - all.mean;
  all.squared_deviations += shift * earlier * shift * count / (earlier + count);
  all.mean += shift * (count / (earlier + count));
  all.finite += numbers.size();
}

template <std::size_t kSize>
std::uint64_t count_unequal(Items a, Items b) {
  std::uint64_t count = 0;
  for (std::size_t at = 0; at < a.size(); at += kSize) {
    count += std::memcmp(&a[at], &b[at], kSize) != 0 ? 1U : 0U;
  }
  return count;
}

std::uint64_t count_unequal(Items a, Items b, std::uint64_t item) {
  return item == 1   ? count_unequal<1>(a, b)
         : item == 2 ? count_unequal<2>(a, b)
         : item == 3 ? count_unequal<3>(a, b)
         : item == 4 ? count_unequal<4>(a, b)
         : item == 8 ? count_unequal<8>(a, b)
                     : count_unequal<16>(a, b);
}

Change change_between(std::span<const double> before, std::span<const double> after) {
  Change change;
  for (std::size_t at = 0; at < before.size(); ++at) {
    const double step = std::abs(after[at] - before[at]);
    if (std::isfinite(before[at]) && std::isfinite(after[at])) [[likely]] {
      change.largest = std::max(change.largest, step);
      change.squared_change += step * step;
      change.squared_before += before[at] * before[at];
    } else {
      change.new_nans += std::isnan(after[at]) && !std::isnan(before[at]) ? 1U : 0U;
      change.new_infinities += std::isinf(after[at]) && !std::isinf(before[at]) ? 1U : 0U;
    }
  }
  return change;
}

}  // namespace

double Statistics::standard_deviation() const {
  return std::sqrt(squared_deviations / static_cast<double>(finite));
}

Statistics measure(const Snapshot& snapshot, const std::string& name, const Slice& slice,
                   const AddProgress& add_progress) {
  const DType dtype = snapshot.tensor(name).dtype;
  const std::size_t batch = kItemsAtOnce * item_size(dtype);
  Statistics statistics;
  Bytes memory;
  std::vector<double> numbers;
  for_each_piece(dtype, slice, [&](const Slice& piece, std::uint64_t bytes) {
    const Items items = read_into(memory, snapshot, name, piece, bytes);
    for (std::size_t at = 0; at < bytes; at += batch) {
      NumberReader::of(dtype).read(items.subspan(at, std::min(batch, bytes - at)), numbers);
      add_numbers(statistics, numbers);
    }
    add_progress(bytes);
  });
  return statistics;
}

double Change::relative() const {
  return squared_change == 0 ? 0 : std::sqrt(squared_change / squared_before);
}

Change& Change::operator+=(const Change& other) {
  items += other.items;
  changed += other.changed;
  new_nans += other.new_nans;
  new_infinities += other.new_infinities;
  largest = std::max(largest, other.largest);
  squared_change += other.squared_change;
  squared_before += other.squared_before;
  return *this;
}

std::string warning_of(const Change& change) {
  const auto text = [](std::uint64_t count, const char* what) {
    return count > 0 ? std::to_string(count) + what : "";
  };
  return text(change.new_nans, " new NaN") +
         (change.new_nans > 0 && change.new_infinities > 0 ? ", " : "") +
         text(change.new_infinities, " new inf");
}

bool are_comparable(const TensorInfo& before, const TensorInfo& after) {
  return before.dtype == after.dtype && before.shape == after.shape;
}

Change measure_change(const Snapshot& before, const Snapshot& after, const std::string& name,
                      const AddProgress& add_progress) {
  const TensorInfo& tensor = after.tensor(name);
  const NumberReader& reader = NumberReader::of(tensor.dtype);
  const std::uint64_t item = item_size(tensor.dtype);
  Change change{.items = size_of(tensor) / item};
  Bytes old_memory;
  Bytes new_memory;
  std::vector<double> old_numbers;
  std::vector<double> new_numbers;
  for_each_piece(
      tensor.dtype, whole_of(tensor.shape), [&](const Slice& piece, std::uint64_t bytes) {
        // The engine reads a few megabytes on one core, and deltas keep that core busy.
        auto old_read =
            std::async(bytes > 1'000'000 ? std::launch::async : std::launch::deferred,
                       [&] { return read_into(old_memory, before, name, piece, bytes); });
        const Items new_items = read_into(new_memory, after, name, piece, bytes);
        const Items old_items = old_read.get();
        for (std::size_t at = 0; at < bytes; at += kItemsAtOnce * item) {
          const std::size_t size = std::min(kItemsAtOnce * item, bytes - at);
          reader.read(old_items.subspan(at, size), old_numbers);
          reader.read(new_items.subspan(at, size), new_numbers);
          change += change_between(old_numbers, new_numbers);
        }
        change.changed += count_unequal(old_items, new_items, item);
        add_progress(bytes);
      });
  return change;
}

Slice whole_of(const Shape& shape) {
  Slice slice;
  for (const std::uint64_t length : shape) {
    slice.push_back({0, length});
  }
  return slice;
}

Shape lengths_of(const Slice& slice) {
  Shape lengths;
  for (const auto& [start, stop, step] : slice) {
    lengths.push_back(stop > start ? (stop - start - 1) / step + 1 : 0);
  }
  return lengths;
}

}  // namespace ckptdb::cli
