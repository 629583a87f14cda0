#include "codec/planes.hpp"

#include <bit>

#include "codec/words.hpp"

#ifdef __clang__
#define CKPTDB_NO_OVERLAP
#else
#define CKPTDB_NO_OVERLAP _Pragma("GCC ivdep")
#endif

// The compiler vectorises these loops, once for any processor and once for AVX2.
namespace ckptdb::engine {
namespace {

template <typename Word>
[[gnu::always_inline]] inline void scatter(Word word, std::byte* planes, std::size_t count,
                                           std::size_t at) {
  for (std::size_t byte = 0; byte < sizeof(Word); ++byte) {
    planes[byte * count + at] = static_cast<std::byte>(word >> (8 * byte));
  }
}

template <typename Word>
[[gnu::always_inline]] inline Word collect(const Planes& planes, std::size_t at) {
  Word word = 0;
  for (std::size_t byte = 0; byte < sizeof(Word); ++byte) {
    word |= static_cast<Word>(std::to_integer<Word>(planes[byte][at]) << (8 * byte));
  }
  return word;
}

template <typename Word, int kRotation>
struct Split {
  [[gnu::always_inline]] static void run(const std::byte* words, std::byte* planes,
                                         std::size_t count) {
    CKPTDB_NO_OVERLAP
    for (std::size_t at = 0; at < count; ++at) {
      scatter(std::rotl(load_word<Word>(words, at), kRotation), planes, count, at);
    }
  }
};

template <typename Word, int kRotation>
struct Join {
  [[gnu::always_inline]] static void run(Planes planes, std::byte* words, std::size_t count) {
    CKPTDB_NO_OVERLAP
    for (std::size_t at = 0; at < count; ++at) {
      store_word(words, at, std::rotr(collect<Word>(planes, at), kRotation));
    }
  }
};

template <typename Word>
struct SplitDifferences {
  [[gnu::always_inline]] static void run(const std::byte* base, const std::byte* words,
                                         std::byte* planes, std::size_t count) {
    CKPTDB_NO_OVERLAP
    for (std::size_t at = 0; at < count; ++at) {
      const auto rise = static_cast<Word>(load_word<Word>(words, at) - load_word<Word>(base, at));
      const auto sign = static_cast<Word>(0 - (rise >> (8 * sizeof(Word) - 1)));
      scatter(static_cast<Word>(static_cast<Word>(rise << 1U) ^ sign), planes, count, at);
    }
  }
};

template <typename Word>
struct AddDifferences {
  [[gnu::always_inline]] static void run(Planes planes, std::byte* words, std::size_t count) {
    CKPTDB_NO_OVERLAP
    for (std::size_t at = 0; at < count; ++at) {
      const Word folded = collect<Word>(planes, at);
      const auto sign = static_cast<Word>(0 - (folded & 1U));
      add_to_word(words, at, static_cast<Word>(static_cast<Word>(folded >> 1U) ^ sign));
    }
  }
};

#ifdef __x86_64__
template <typename Loop, typename... Arguments>
[[gnu::target("avx2")]] void run_with_avx2(Arguments... arguments) {
  Loop::run(arguments...);
}
#endif

template <typename Loop, typename... Arguments>
void run_with([[maybe_unused]] Instructions instructions, Arguments... arguments) {
#ifdef __x86_64__
  if (allows_avx2(instructions)) {
    run_with_avx2<Loop>(arguments...);
    return;
  }
#endif
  Loop::run(arguments...);
}

template <template <typename, int> typename Loop, typename From>
void transpose(From from, std::span<std::byte> to, WordForm form, Instructions instructions) {
  with_word_type(form.size, to.size(), [&]<typename Word>(Word /*zero*/) {
    const std::size_t count = to.size() / sizeof(Word);
    form.is_rotated ? run_with<Loop<Word, 1>>(instructions, from, to.data(), count)
                    : run_with<Loop<Word, 0>>(instructions, from, to.data(), count);
  });
}

}  // namespace

void split_planes(ByteView words, WordForm form, std::span<std::byte> planes,
                  Instructions instructions) {
  transpose<Split>(words.data(), planes, form, instructions);
}

void join_planes(const Planes& planes, WordForm form, std::span<std::byte> words,
                 Instructions instructions) {
  transpose<Join>(planes, words, form, instructions);
}

void split_differences(ByteView base, ByteView words, std::uint64_t word_size,
                       std::span<std::byte> planes, Instructions instructions) {
  with_word_type(word_size, words.size(), [&]<typename Word>(Word /*zero*/) {
    run_with<SplitDifferences<Word>>(instructions, base.data(), words.data(), planes.data(),
                                     words.size() / sizeof(Word));
  });
}

void add_differences(const Planes& planes, std::uint64_t word_size, std::span<std::byte> words,
                     Instructions instructions) {
  with_word_type(word_size, words.size(), [&]<typename Word>(Word /*zero*/) {
    run_with<AddDifferences<Word>>(instructions, planes, words.data(), words.size() / sizeof(Word));
  });
}

}  // namespace ckptdb::engine
