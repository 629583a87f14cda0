#pragma once

// The encoding of a snapshot's properties and of a tensor's attributes.

#include "ckptdb/properties.hpp"
#include "codec/bytes.hpp"

namespace ckptdb::engine {

/// Throws InvalidArgument past the limits on names and size.
void encode_properties(ByteWriter& out, const Properties& properties);
void check_properties(const Properties& properties);

/// Compares bit for bit: unlike with ==, NaN equals itself, and 0.0 differs from -0.0.
[[nodiscard]] bool same_bits(const Properties& a, const Properties& b);

[[nodiscard]] Properties decode_properties(ByteReader& in);

}  // namespace ckptdb::engine
