#pragma once

// The changed words of a page, which both codecs of patches store: finding them, and adding their
// differences to a page.

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "codec/bytes.hpp"
#include "core/arithmetic.hpp"
#include "io/buffer.hpp"

namespace ckptdb::engine {

/// The words in which one page differs from another, in order.
struct Changes {
  std::uint64_t word_size = 1;
  std::uint64_t page_words = 0;
  std::span<const std::uint32_t> positions{};
  /// For each position, the later word less the earlier one, in the word's width.
  std::span<const std::uint64_t> differences{};
};

/// Compares pages for one thread, and keeps its memory from one to the next.
class ChangeFinder {
 public:
  /// Nothing if more than `most` words differ. The pages have one size, a multiple of `word_size`.
  /// The result is valid until the next call.
  [[nodiscard]] std::optional<Changes> find(ByteView before, ByteView after,
                                            std::uint64_t word_size, std::uint64_t most);

 private:
  Buffer marks_;
  Buffer positions_;
  Buffer differences_;
};

/// Adds differences to a page's words, from first to last. Throws Corruption rather than leave the
/// page.
template <typename Word>
class WordCursor {
 public:
  /// Unless `written` is null, it gets a bit for each 64th of the page that is written to.
  WordCursor(std::span<std::byte> page, std::uint64_t* written)
      : page_(page.data()), words_(page.size() / sizeof(Word)), written_(written) {}

  [[nodiscard]] std::uint64_t page_words() const { return words_; }

  /// `word` is at most the page's length.
  void move_to(std::uint64_t word) { next_ = word; }
  void skip(std::uint64_t words) { next_ += words; }

  /// Changes the next `count` words, of which there is one at least.
  void add_run(const std::byte* differences, std::uint64_t count) {
    expect(fits_within(next_, count, words_), kOutside);
    for (std::uint64_t at = 0; at < count && written_ != nullptr; at += divide_up(words_, 128)) {
      note(next_ + at);
    }
    if (written_ != nullptr) {
      note(next_ + count - 1);
    }
    std::byte* const run = page_ + next_ * sizeof(Word);
    for (std::uint64_t at = 0; at < count; ++at) {
      add(run, at, load_word<Word>(differences, at));
    }
    next_ += count;
  }

  /// Changes `count` words. Each comes after a Gap in `gaps`, and has a Difference.
  template <typename Gap, typename Difference>
  void add_scattered(const std::byte* gaps, const std::byte* differences, std::uint64_t count) {
    constexpr std::uint64_t kAtOnce = 8;
    const WordCursor cursor = *this;  // A copy, which no store to the page can change.
    std::uint64_t next = next_;
    std::uint64_t at = 0;
    for (; at + kAtOnce <= count; at += kAtOnce) {
      next = cursor.add_some<Gap, Difference, kAtOnce>(gaps, differences, at, next);
    }
    for (; at < count; ++at) {
      next = cursor.add_some<Gap, Difference, 1>(gaps, differences, at, next);
    }
    for (at = 0; at < count && written_ != nullptr; ++at, ++next_) {
      note(next_ += load_word<Gap>(gaps, at));
    }
    next_ = next;
  }

 private:
  static constexpr std::string_view kOutside = "patches bytes outside its page";

  static void add(std::byte* words, std::uint64_t at, std::uint64_t difference) {
    store_word(words, at, static_cast<Word>(load_word<Word>(words, at) + difference));
  }

  /// Also writes to the word's system page without reading it. In a private mapping, a read would
  /// map the file's page first, and replacing that interrupts every core that the process runs on.
  void note(std::uint64_t word) const {
    const std::uint64_t bit = std::uint64_t{1} << (word * 64 / words_);
    if ((*written_ & bit) == 0) {
      *written_ |= bit;
      std::atomic_ref(*reinterpret_cast<std::uint8_t*>(page_ + word * sizeof(Word))) += 0;
    }
  }

  /// The positions come first, so that one check serves them all and no load waits for a store.
  template <typename Gap, typename Difference, std::size_t kCount>
  [[gnu::always_inline]] std::uint64_t add_some(const std::byte* gaps, const std::byte* differences,
                                                std::uint64_t first, std::uint64_t next) const {
    std::array<std::uint64_t, kCount> positions{};
    for (std::size_t at = 0; at < kCount; ++at) {
      next += load_word<Gap>(gaps, first + at);
      positions[at] = next + at;
    }
    expect(positions.back() < words_, kOutside);
    for (std::size_t at = 0; at < kCount; ++at) {
      add(page_, positions[at], load_word<Difference>(differences, first + at));
    }
    return next + kCount;
  }

  std::byte* page_;
  std::uint64_t words_;
  std::uint64_t* written_;
  std::uint64_t next_ = 0;
};

}  // namespace ckptdb::engine
