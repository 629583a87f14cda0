#pragma once

// The kernel travels as source, and NVRTC compiles it for the card at hand. So one build serves
// every card, and also a driver that is older than the compiler, which would refuse its PTX.

#include <string>

#include "codec/bytes.hpp"

namespace ckptdb::engine {

inline constexpr const char* kKernelName = "ckptdb_run_tasks";

/// The machine code for cards of this compute capability, such as 90. `library` names NVRTC, as for
/// dlopen(). Throws Unsupported, with what the compiler has said.
[[nodiscard]] Bytes compile_kernel(const std::string& library, int capability);

}  // namespace ckptdb::engine
