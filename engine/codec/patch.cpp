#include "codec/patch.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"

namespace ckptdb::engine {
namespace {

/// A shorter run saves less in gaps than it costs to start a group and then another.
constexpr std::size_t kShortestRun = 8;
constexpr std::uint32_t kWidestGap = 255;
/// Up to here, a wider gap is bridged by adding zero to words within it.
constexpr std::uint32_t kWidestBridge = 3 * kWidestGap;

using Positions = std::span<const std::uint32_t>;

bool starts_with_run(Positions words) {
  return words.size() >= kShortestRun && words[kShortestRun - 1] - words[0] == kShortestRun - 1;
}

Positions first_group(Positions words, bool is_run) {
  std::size_t count = 1;
  for (; count < words.size(); ++count) {
    const std::uint32_t gap = words[count] - words[count - 1] - 1;
    if (is_run ? gap > 0 : gap > kWidestBridge || starts_with_run(words.subspan(count))) {
      break;
    }
  }
  return words.first(count);
}

/// About the size of the plain patch.
std::uint64_t plain_size(const Changes& changes) {
  const Positions words = changes.positions;
  std::uint32_t in_runs = 0;
  for (std::size_t at = kShortestRun; at < words.size(); ++at) {
    in_runs += words[at] - words[at - kShortestRun] == kShortestRun ? 1U : 0U;
  }
  const std::uint64_t scattered = words.size() - in_runs;
  const std::uint64_t far_apart = std::min(scattered, changes.page_words / kWidestGap / 8);
  return words.size() * changes.word_size + scattered + 2 * far_apart;
}

template <typename Word>
void apply_groups(ByteReader& in, WordCursor<Word> cursor) {
  while (!in.at_end()) {
    cursor.skip(in.varint_up_to(cursor.page_words()));
    const std::uint64_t header = in.varint_up_to(2 * cursor.page_words() + 1);
    const std::uint64_t count = header / 2;
    expect(count > 0, "has an empty group");
    const ByteView gaps = in.raw(header % 2 * count);
    const std::byte* const differences = in.raw(count * sizeof(Word)).data();
    gaps.empty()
        ? cursor.add_run(differences, count)
        : cursor.template add_scattered<std::uint8_t, Word>(gaps.data(), differences, count);
  }
  cursor.finish();
}

}  // namespace

std::optional<EncodedLayer> PatchEncoder::encode(ByteView before, ByteView after,
                                                 std::uint64_t word_size, PatchLimits most) {
  const auto changes = finder_.find(before, after, word_size, most.changed_words);
  if (!changes) {
    return std::nullopt;
  }
  const std::uint64_t plain = plain_size(*changes);
  const std::uint64_t coded =
      changes->positions.size() < kShortestRun ? plain : PatchCoder::estimate(*changes);
  // A plain patch is applied twice as fast, which is worth a third more bytes.
  const bool is_coded = coded < plain * 3 / 4;
  if ((is_coded ? coded : plain) / 2 > most.bytes) {
    return std::nullopt;
  }
  patch_.clear();
  if (is_coded) {
    coder_.write(*changes, patch_);
  } else {
    with_word_type(word_size, 0,
                   [&]<typename Word>(Word /*zero*/) { write_plain<Word>(*changes); });
  }
  const EncodedLayer patch{is_coded ? Codec::CodedPatch : Codec::PlainPatch, patch_.bytes()};
  return patch.bytes.size() <= most.bytes ? std::optional(patch) : std::nullopt;
}

template <typename Word>
void PatchEncoder::write_plain(const Changes& changes) {
  const std::size_t most_steps = changes.positions.size() + changes.page_words / kWidestGap;
  gaps_.resize(std::max(gaps_.size(), most_steps));
  differences_.resize(std::max(differences_.size(), most_steps * sizeof(Word)));
  std::byte* const gaps = gaps_.data();
  std::byte* const differences = differences_.data();

  patch_.varint(sizeof(Word));
  std::uint32_t next = 0;
  for (std::size_t first = 0; first < changes.positions.size();) {
    const Positions rest = changes.positions.subspan(first);
    const bool is_run = starts_with_run(rest);
    const Positions group = first_group(rest, is_run);
    patch_.varint(group[0] - next);
    next = group[0];
    std::size_t count = 0;
    for (std::size_t reached = 0; reached < group.size(); ++count) {
      const std::uint32_t word = std::min(group[reached], next + kWidestGap);
      const bool is_changed = word == group[reached];
      gaps[count] = static_cast<std::byte>(word - next);
      store_word(differences, count,
                 static_cast<Word>(is_changed ? changes.differences[first + reached] : 0));
      reached += is_changed ? 1U : 0U;
      next = word + 1;
    }
    first += group.size();
    const bool has_gaps = !is_run && count > 1;
    patch_.varint(2 * count + (has_gaps ? 1 : 0));
    patch_.raw({gaps, has_gaps ? count : 0});
    patch_.raw({differences, count * sizeof(Word)});
  }
}

void apply_patch(const EncodedLayer& patch, std::span<std::byte> page, PatchOptions options) {
  if (patch.codec == Codec::CodedPatch) {
    apply_coded_patch(patch.bytes, page, options);
    return;
  }
  ByteReader in(patch.bytes);
  with_word_type(in.varint(), page.size(), [&]<typename Word>(Word /*zero*/) {
    apply_groups(in, WordCursor<Word>(page, options));
  });
}

}  // namespace ckptdb::engine
