#pragma once

// A page as a page table records it: the hash of its plain bytes, and the layers that rebuild those
// bytes.

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "codec/bytes.hpp"
#include "codec/hash.hpp"
#include "codec/layer.hpp"
#include "codec/sample.hpp"
#include "core/arithmetic.hpp"
#include "format/layout.hpp"

namespace ckptdb::engine {

/// The alignment of a raw page that is the only page of its box.
inline constexpr std::uint64_t kVectorAlignment = 64;
/// The alignment of other raw pages, so that any system can map runs of them side by side.
inline constexpr std::uint64_t kMappingAlignment = 64 * kKiB;

/// A box of one page is mapped whole or not at all, which works from any offset.
constexpr std::uint64_t raw_alignment(bool is_whole_box) {
  return is_whole_box ? kVectorAlignment : kMappingAlignment;
}

struct Layer {
  Codec codec = Codec::Raw;
  Extent extent;

  bool operator==(const Layer&) const = default;
};

/// The change that the last save made to a page whose chain of patches it ended. Reading the page
/// does not need it. It lets a reader that holds the version before read only what changed.
struct StepPatch {
  std::uint64_t from = 0;  ///< The low half of the hash of the version before.
  Layer patch;

  bool operator==(const StepPatch&) const = default;
};

/// Stands for a step patch in place of a codec, in a page's list and in a segment's footer.
inline constexpr std::uint8_t kStepPatchContent = 6;

/// A page is zeros with its layers applied in order. Each page lists its whole chain, so a snapshot
/// depends on segments and never on another snapshot.
struct Page {
  Hash hash;  ///< The hash of the page's plain bytes.
  std::vector<Layer> layers{};
  Sample sample{};
  std::shared_ptr<const StepPatch> step{};  ///< Null for most pages, which keeps them small.

  [[nodiscard]] bool is_zero() const { return layers.empty(); }
  [[nodiscard]] bool is_raw() const { return layers.size() == 1 && layers[0].codec == Codec::Raw; }
  [[nodiscard]] bool is_patched_zero() const { return !is_zero() && below_patches().empty(); }
  /// Whether the page is one raw layer under any patches.
  [[nodiscard]] bool has_raw_base() const {
    return below_patches().size() == 1 && layers[0].codec == Codec::Raw;
  }

  /// The layers on top that are patches.
  [[nodiscard]] std::span<const Layer> patches() const;
  [[nodiscard]] std::span<const Layer> below_patches() const {
    return std::span(layers).first(layers.size() - patches().size());
  }

  bool operator==(const Page& other) const {
    return hash == other.hash && layers == other.layers && sample == other.sample &&
           (step && other.step ? *step == *other.step : step == other.step);
  }
};

/// Identifies the plain bytes of consecutive pages, however and wherever they are stored.
[[nodiscard]] Hash digest_of(std::span<const Page> pages);

/// Writes a record that holds extents. The record starts with a list of segments, and names each
/// segment by its position there, so the record means the same in every snapshot that shares it.
class ExtentWriter : public ByteWriter {
 public:
  void extent(const Extent& extent);
  void page(const Page& page);

  /// Returns the list of segments and then all that was written, and resets the writer.
  [[nodiscard]] Bytes finish();

 private:
  std::map<SegmentId, std::uint64_t> positions_;
  std::vector<SegmentId> segments_;
};

class ExtentReader {
 public:
  /// Reads the list of segments at the start of `in`.
  explicit ExtentReader(ByteReader& in);

  [[nodiscard]] Extent extent();
  [[nodiscard]] Page page();

 private:
  ByteReader& in_;
  std::vector<SegmentId> segments_;
};

[[nodiscard]] Bytes encode_page_table(std::span<const Page> pages);
[[nodiscard]] std::vector<Page> decode_page_table(ByteReader& in);
/// If the table's pages are all raw and lie one after another, their extent.
/// Builds no page, and so is several times as quick as decoding.
[[nodiscard]] std::optional<Extent> raw_extent_in(ByteReader& in, std::uint64_t page_size,
                                                  std::uint64_t table_size);

}  // namespace ckptdb::engine
