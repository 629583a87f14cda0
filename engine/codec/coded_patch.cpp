#include "codec/coded_patch.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <type_traits>

#include "codec/bits.hpp"
#include "codec/vector_loops.hpp"

namespace ckptdb::engine {
namespace {

constexpr unsigned kMostLowBits = 24;

/// 0, -1, 1 and -2 become 0, 1, 2 and 3.
std::uint64_t to_zigzag(std::uint64_t difference, std::uint64_t word_size) {
  const std::uint64_t unused = 64 - 8 * word_size;
  const auto value =
      static_cast<std::uint64_t>(static_cast<std::int64_t>(difference << unused) >> unused);
  return (value + value) ^ (0 - (value >> 63U));
}

unsigned bits_in(std::uint64_t value) { return static_cast<unsigned>(std::bit_width(value)); }

unsigned class_of(std::uint64_t difference, std::uint64_t word_size) {
  return bits_in((to_zigzag(difference, word_size) - 1) | 1U);
}

/// About the bits of a group that has `count` changes, in a page of `words`.
float group_bits(std::size_t count, float value_bits, std::uint64_t words) {
  // Twice a header's size, for the time that it takes to start decoding a group.
  constexpr float kHeaderBits = 128;
  const auto changes = static_cast<float>(count);
  const float gap_bits = std::log2(static_cast<float>(words) / changes) + 1.5F;
  return kHeaderBits + changes * (gap_bits + value_bits);
}

}  // namespace

std::uint64_t PatchCoder::estimate(const Changes& changes) {
  constexpr std::size_t kSamples = 64;
  const std::size_t count = changes.positions.size();
  std::size_t classes = 0;
  for (std::size_t sample = 0; sample < kSamples; ++sample) {
    classes += class_of(changes.differences[sample * count / kSamples], changes.word_size);
  }
  // Telling the groups apart takes about one bit more for each change.
  const float value_bits = static_cast<float>(classes) / kSamples + 1;
  return static_cast<std::uint64_t>(group_bits(count, value_bits, changes.page_words) / 8);
}

void PatchCoder::divide_into_groups(const Changes& changes) {
  const std::size_t count = changes.positions.size();
  const auto classes = classes_.take_as<std::uint8_t>(count);
  const auto [word_size, page_words, positions, differences] = changes;
  // Alternate changes are counted apart, so that no count waits for the one before.
  std::array<std::array<std::uint32_t, kClasses>, 2> counts{};
  for (std::size_t at = 0; at < count; ++at) {
    const unsigned its_class = class_of(differences[at], word_size);
    classes[at] = static_cast<std::uint8_t>(its_class);
    ++counts[at % 2][its_class];
  }
  const auto count_of = [&](std::size_t of) { return counts[0][of] + counts[1][of]; };

  // For each class, the cheapest division of the classes below it, and where its last group starts.
  std::array<float, kClasses + 1> least{};
  std::array<std::size_t, kClasses + 1> start{};
  for (std::size_t last = 0; last < kClasses; ++last) {
    least[last + 1] = count_of(last) > 0 ? std::numeric_limits<float>::max() : least[last];
    start[last + 1] = last;
    std::size_t members = 0;
    for (std::size_t first = last + 1; count_of(last) > 0 && first-- > 0;) {
      members += count_of(first);
      // The values of one class all have their top bit set, which need not be stored.
      const auto value_bits = static_cast<float>(first == last && last > 1 ? last - 1 : last);
      const float bits = least[first] + group_bits(members, value_bits, page_words);
      if (bits < least[last + 1]) {
        least[last + 1] = bits;
        start[last + 1] = first;
      }
    }
  }
  group_sizes_.clear();
  for (std::size_t end = kClasses; end > 0; end = start[end]) {
    std::size_t members = 0;
    for (std::size_t each = start[end]; each < end; ++each) {
      group_of_class_[each] = static_cast<std::uint8_t>(group_sizes_.size());
      members += count_of(each);
    }
    if (members > 0) {
      group_sizes_.push_back(members);
    }
  }
}

void PatchCoder::write(const Changes& changes, ByteWriter& out) {
  divide_into_groups(changes);
  const std::size_t count = changes.positions.size();
  const auto classes = classes_.take_as<std::uint8_t>(count);
  const auto positions = positions_.take_as<std::uint32_t>(count);
  const auto zigzags = zigzags_.take_as<std::uint64_t>(count);
  std::array<std::size_t, kClasses> next{};
  std::exclusive_scan(group_sizes_.begin(), group_sizes_.end(), next.begin(), std::size_t{0});
  for (std::size_t at = 0; at < count; ++at) {
    const std::size_t to = next[group_of_class_[classes[at]]]++;
    positions[to] = changes.positions[at];
    zigzags[to] = to_zigzag(changes.differences[at], changes.word_size);
  }
  out.varint(changes.word_size);
  for (std::size_t group = 0; group < group_sizes_.size(); ++group) {
    const std::size_t size = group_sizes_[group];
    write_group(positions.subspan(next[group] - size, size),
                zigzags.subspan(next[group] - size, size), out);
  }
}

void PatchCoder::write_group(std::span<const std::uint32_t> positions,
                             std::span<const std::uint64_t> zigzags, ByteWriter& out) {
  const std::uint64_t count = positions.size();
  const std::uint64_t skipped = positions.back() - positions.front() + 1 - count;
  // The Rice code is shortest when its low bits reach about the mean gap.
  const unsigned low_bits = std::min(kMostLowBits, bits_in(skipped / count / 2));
  std::uint64_t lowest = zigzags[0];
  std::uint64_t highest = lowest;
  for (const std::uint64_t zigzag : zigzags) {
    lowest = std::min(lowest, zigzag);
    highest = std::max(highest, zigzag);
  }
  const unsigned value_bits = bits_in(highest - lowest);

  const std::uint64_t low_bytes = divide_up(count * low_bits, 8);
  const std::uint64_t value_bytes = divide_up(count * value_bits, 8);
  const std::uint64_t most_high_bytes = divide_up(count + (skipped >> low_bits), 8);
  constexpr std::uint64_t kSpare = 8;
  const auto room = bits_.take(low_bytes + value_bytes + most_high_bytes + 3 * kSpare);
  const auto lows = room.first(low_bytes);
  const auto values = room.subspan(low_bytes + kSpare, value_bytes);
  std::byte* const highs = &room[low_bytes + value_bytes + 2 * kSpare];
  BitWriter low_writer(room.data());
  BitWriter high_writer(highs);
  std::uint32_t next = positions.front();
  for (const std::uint32_t position : positions) {
    const std::uint32_t gap = position - std::exchange(next, position + 1);
    low_writer.field(gap & ((1U << low_bits) - 1), low_bits);
    high_writer.unary(gap >> low_bits);
  }
  BitWriter value_writer(values.data());
  for (const std::uint64_t zigzag : zigzags) {
    if (value_bits <= BitWriter::kWidestField) {
      value_writer.field(zigzag - lowest, value_bits);
    } else {
      value_writer.field((zigzag - lowest) & 0xffffffffU, 32);
      value_writer.field((zigzag - lowest) >> 32U, value_bits - 32);
    }
  }

  out.varint(count);
  out.varint(positions.front());
  out.varint(low_bits);
  out.varint(value_bits);
  out.varint(lowest);
  out.raw(lows);
  out.raw(values);
  out.blob({highs, high_writer.end()});
}

namespace {

/// A group's fields, each of one width. `bits` goes on to the end of the patch, so that vectors
/// can be loaded from beyond the last field.
Fields read_fields(ByteReader& in, std::uint64_t count, std::uint64_t width) {
  const Fields fields{in.rest(), static_cast<unsigned>(width)};
  (void)in.raw(divide_up(count * width, 8));
  return fields;
}

/// Decodes and applies one group, a few hundred changes at a time.
template <typename Word>
class GroupDecoder {
 public:
  GroupDecoder(ByteReader& in, WordCursor<Word>& cursor)
      : cursor_(cursor), count_(in.varint_up_to(cursor.page_words())) {
    cursor.move_to(in.varint_up_to(cursor.page_words()));
    const std::uint64_t low_bits = in.varint_up_to(kMostLowBits);
    const std::uint64_t value_bits = in.varint_up_to(8 * sizeof(Word));
    lowest_ = static_cast<Difference>(in.varint_up_to(std::numeric_limits<Word>::max()));
    lows_ = read_fields(in, count_, low_bits);
    values_ = read_fields(in, count_, value_bits);
    highs_ = in.blob();
    // This keeps every gap within 32 bits.
    expect(count_ > 0 && count_ <= 8 * highs_.size() &&
               8 * highs_.size() - count_ < (cursor.page_words() >> low_bits) + 8,
           "has gaps that do not fit its page");
  }

  void apply() {
    // Each high part is the zeros between two ones. The one before the first lies at -1.
    ones_[0] = std::numeric_limits<std::uint32_t>::max();
    std::size_t waiting = 0;
    for (std::size_t at = 0; at < highs_.size(); at += kBytesAtOnce) {
      const ByteView some = highs_.subspan(at, std::min(kBytesAtOnce, highs_.size() - at));
      waiting += list_ones(some, static_cast<std::uint32_t>(8 * at), &ones_[1 + waiting]);
      expect(waiting <= count_ - done_, "has more gaps than changes");
      // Eight fields end on a byte, where the next vector can start.
      const std::size_t ready = waiting == count_ - done_ ? waiting : round_down(waiting, 8);
      apply_next(ready);
      waiting -= ready;
      std::memmove(ones_.data(), &ones_[ready], (1 + waiting) * sizeof ones_[0]);
    }
    expect(done_ == count_, "has fewer gaps than changes");
  }

 private:
  using Difference = std::conditional_t<sizeof(Word) == 8, std::uint64_t, std::uint32_t>;

  static constexpr std::size_t kBytesAtOnce = 128;
  static constexpr std::size_t kRoom = 8 * kBytesAtOnce + 8 + kSpareOnes + 1;

  void apply_next(std::size_t count) {
    const VectorLoops& loops = vector_loops();
    const Fields lows = lows_.from(done_);
    for (std::size_t at = loops.join_gaps(lows, ones_.data(), count, gaps_.data()); at < count;
         ++at) {
      gaps_[at] =
          (ones_[at + 1] - ones_[at] - 1) << lows.width | static_cast<std::uint32_t>(lows.at(at));
    }
    const Fields values = values_.from(done_);
    std::size_t at = 0;
    if constexpr (sizeof(Word) < 8) {
      at = loops.unpack_differences(values, lowest_, count, differences_.data());
    }
    for (; at < count; ++at) {
      const auto zigzag = static_cast<Difference>(lowest_ + values.at(at));
      differences_[at] = (zigzag >> 1U) ^ (0 - (zigzag & 1U));
    }
    cursor_.template add_scattered<std::uint32_t, Difference>(
        std::as_bytes(std::span(gaps_)).data(), std::as_bytes(std::span(differences_)).data(),
        count);
    done_ += count;
  }

  WordCursor<Word>& cursor_;
  std::uint64_t count_;
  std::uint64_t done_ = 0;
  Difference lowest_ = 0;
  Fields lows_;
  Fields values_;
  ByteView highs_;
  // Left uninitialised, since clearing them would take longer than decoding a small group.
  std::array<std::uint32_t, kRoom> ones_;
  std::array<std::uint32_t, kRoom> gaps_;
  std::array<Difference, kRoom> differences_;
};

}  // namespace

void apply_coded_patch(ByteView patch, std::span<std::byte> page, PatchOptions options) {
  ByteReader in(patch);
  with_word_type(in.varint(), page.size(), [&]<typename Word>(Word /*zero*/) {
    WordCursor<Word> cursor(page, options);
    while (!in.at_end()) {
      GroupDecoder<Word>(in, cursor).apply();
    }
    cursor.finish();
  });
}

}  // namespace ckptdb::engine
