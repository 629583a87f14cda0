#pragma once

// The changed words of a page, which both codecs of patches store: finding them, and adding their
// differences to a page.

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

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

/// How a patch is applied.
struct PatchOptions {
  /// Unless it is null, it gets a bit for each 64th of the page that is written to.
  std::uint64_t* written = nullptr;
  /// Whether the page is unlikely to be in the processor's caches.
  bool is_cold = false;
};

/// Adds differences to a page's words, from first to last. Throws Corruption rather than leave the
/// page. The page has all of them once finish() has been called.
template <typename Word>
class WordCursor {
 public:
  WordCursor(std::span<std::byte> page, PatchOptions options)
      : page_(page.data()), words_(page.size() / sizeof(Word)), written_(options.written) {
    if (options.is_cold && words_ > 0) {
      delayed_.emplace();
    }
  }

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
    const std::uint64_t next =
        delayed_ ? add_delayed<Gap, Difference>(*delayed_, gaps, differences, count)
                 : add_now<Gap, Difference>(gaps, differences, count);
    for (std::uint64_t at = 0; at < count && written_ != nullptr; ++at, ++next_) {
      note(next_ += load_word<Gap>(gaps, at));
    }
    next_ = next;
  }

  void finish() {
    for (std::size_t slot = 0; delayed_ && slot < kDelay; ++slot) {
      add(page_, delayed_->positions[slot], std::exchange(delayed_->differences[slot], 0));
    }
  }

 private:
  static constexpr std::string_view kOutside = "patches bytes outside its page";
  /// About as many cache lines as a core can be fetching at once.
  static constexpr std::size_t kDelay = 64;

  /// A ring of the additions whose words are still being fetched. An unused slot adds zero.
  struct Delayed {
    std::array<std::uint32_t, kDelay> positions{};
    std::array<Word, kDelay> differences{};
    std::size_t count = 0;
  };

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

  // Each returns the word after the last that it changes.

  template <typename Gap, typename Difference>
  std::uint64_t add_now(const std::byte* gaps, const std::byte* differences,
                        std::uint64_t count) const {
    constexpr std::uint64_t kAtOnce = 8;
    const std::span page(page_, words_ * sizeof(Word));  // No store to the page can change a copy.
    std::uint64_t next = next_;
    std::uint64_t at = 0;
    for (; at + kAtOnce <= count; at += kAtOnce) {
      next = add_some<Gap, Difference, kAtOnce>(page, gaps, differences, at, next);
    }
    for (; at < count; ++at) {
      next = add_some<Gap, Difference, 1>(page, gaps, differences, at, next);
    }
    return next;
  }

  /// The positions come first, so that one check serves them all and no load waits for a store.
  template <typename Gap, typename Difference, std::size_t kCount>
  [[gnu::always_inline]] static std::uint64_t add_some(std::span<std::byte> page,
                                                       const std::byte* gaps,
                                                       const std::byte* differences,
                                                       std::uint64_t first, std::uint64_t next) {
    std::array<std::uint64_t, kCount> positions{};
    for (std::size_t at = 0; at < kCount; ++at) {
      next += load_word<Gap>(gaps, first + at);
      positions[at] = next + at;
    }
    expect(positions.back() < page.size() / sizeof(Word), kOutside);
    for (std::size_t at = 0; at < kCount; ++at) {
      add(page.data(), positions[at], load_word<Difference>(differences, first + at));
    }
    return next + kCount;
  }

  /// Asks for each word's cache line, and changes the word only kDelay words later.
  template <typename Gap, typename Difference>
  std::uint64_t add_delayed(Delayed& ring, const std::byte* gaps, const std::byte* differences,
                            std::uint64_t count) const {
    std::byte* const page = page_;
    const std::uint64_t words = words_;
    const std::size_t first = std::exchange(ring.count, ring.count + count);
    std::uint64_t next = next_;
    for (std::uint64_t at = 0; at < count; ++at, ++next) {
      next += load_word<Gap>(gaps, at);
      expect(next < words, kOutside);
      __builtin_prefetch(page + next * sizeof(Word), /*rw=*/1);
      const std::size_t slot = (first + at) % kDelay;
      const auto difference = static_cast<Word>(load_word<Difference>(differences, at));
      add(page, std::exchange(ring.positions[slot], static_cast<std::uint32_t>(next)),
          std::exchange(ring.differences[slot], difference));
    }
    return next;
  }

  std::byte* page_;
  std::uint64_t words_;
  std::uint64_t* written_;
  std::uint64_t next_ = 0;
  std::optional<Delayed> delayed_;
};

}  // namespace ckptdb::engine
