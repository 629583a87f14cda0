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

template <typename Word, int kRotation>
struct Split {
  [[gnu::always_inline]] static void run(const std::byte* words, std::byte* planes,
                                         std::size_t count) {
    CKPTDB_NO_OVERLAP
    for (std::size_t at = 0; at < count; ++at) {
      const Word word = std::rotl(load_word<Word>(words, at), kRotation);
      for (std::size_t byte = 0; byte < sizeof(Word); ++byte) {
        planes[byte * count + at] = static_cast<std::byte>(word >> (8 * byte));
      }
    }
  }
};

template <typename Word, int kRotation>
struct Join {
  [[gnu::always_inline]] static void run(Planes planes, std::byte* words, std::size_t count) {
    CKPTDB_NO_OVERLAP
    for (std::size_t at = 0; at < count; ++at) {
      Word word = 0;
      for (std::size_t byte = 0; byte < sizeof(Word); ++byte) {
        word |= static_cast<Word>(std::to_integer<Word>(planes[byte][at]) << (8 * byte));
      }
      store_word(words, at, std::rotr(word, kRotation));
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

}  // namespace ckptdb::engine
