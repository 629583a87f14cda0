#pragma once

// The codecs' inner loops in vector instructions, chosen at run time for the processor. Each loop
// does only whole vectors, and returns how far it got. Its caller does the rest in plain C++, and
// so does everything where there are no vectors. Stored bytes never depend on the choice.

#include <atomic>
#include <vector>

#include "codec/bits.hpp"
#include "codec/packing.hpp"

namespace ckptdb::engine {

/// The loops of one instruction set. This base class stands for no vectors, and gets nowhere.
struct VectorLoops {
  /// Sets a bit in `marks` for each word that differs. Returns the words done, a multiple of 8.
  virtual std::size_t mark_changes(ByteView /*a*/, ByteView /*b*/, std::uint64_t /*word_size*/,
                                   std::byte* /*marks*/) const {
    return 0;
  }

  /// For list_ones(). Appends the positions at `end`, and returns the bytes done.
  virtual std::size_t list_ones(ByteView /*bits*/, std::uint32_t /*first*/,
                                std::uint32_t*& /*end*/) const {
    return 0;
  }

  // Two loops for coded patches. Each returns how many of the `count` results it has made, and may
  // read and write up to seven more.

  /// Joins each gap's low bits to its high part, which is the distance between two of `ones`.
  virtual std::size_t join_gaps(const Fields& /*lows*/, const std::uint32_t* /*ones*/,
                                std::size_t /*count*/, std::uint32_t* /*gaps*/) const {
    return 0;
  }

  /// Adds `lowest` to each value, and undoes its zigzag form.
  virtual std::size_t unpack_differences(const Fields& /*values*/, std::uint32_t /*lowest*/,
                                         std::size_t /*count*/, std::uint32_t* /*out*/) const {
    return 0;
  }

  /// For split_planes(). Returns the words done.
  virtual std::size_t split(ByteView /*words*/, WordForm /*form*/, std::byte* /*planes*/,
                            const std::byte* /*base*/) const {
    return 0;
  }
  /// For join_planes(). Returns the words done.
  virtual std::size_t join(const Planes& /*planes*/, WordForm /*form*/,
                           std::span<std::byte> /*words*/, const std::byte* /*base*/) const {
    return 0;
  }
  /// For stream_lines(). Returns the bytes copied.
  virtual std::size_t stream(ByteView /*bytes*/, std::byte* /*to*/) const { return 0; }
  virtual void finish_streaming() const {}
};

/// Those that this processor can run, from the one without vectors to the widest.
[[nodiscard]] std::vector<const VectorLoops*> usable_vector_loops();

/// The widest, unless a test has put another there.
[[nodiscard]] std::atomic<const VectorLoops*>& chosen_vector_loops();
[[nodiscard]] inline const VectorLoops& vector_loops() { return *chosen_vector_loops().load(); }

}  // namespace ckptdb::engine
