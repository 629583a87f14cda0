#pragma once

// The codecs' inner loops in vector instructions, chosen at run time for the processor. Each loop
// does only whole vectors, and returns how far it got. Its caller does the rest in plain C++, and
// so does everything where there are no vectors. Stored bytes never depend on the choice.

#include "codec/packing.hpp"
#include "codec/patch.hpp"

namespace ckptdb::engine {

/// The loops of one instruction set. This base class stands for no vectors, and gets nowhere.
struct VectorLoops {
  /// For compare(). Appends the changed blocks at `end`, and returns the bytes compared.
  virtual std::size_t compare(ByteView /*a*/, ByteView /*b*/, ChangedBlock*& /*end*/) const {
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

[[nodiscard]] const VectorLoops& vector_loops();

}  // namespace ckptdb::engine
