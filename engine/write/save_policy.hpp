#pragma once

// How a commit stores a page that it cannot share. If few words have changed, the page becomes a
// patch on the parent's. When that chain of patches ends, it is merged into one patch, or else the
// page is written whole. The last change is then kept too, as a step patch.

#include <cstddef>
#include <span>
#include <vector>

#include "write/page_writer.hpp"
#include "write/parent.hpp"

namespace ckptdb::engine {

class SavePolicy final : public PagePolicy {
 public:
  /// `parent` must outlive this object.
  SavePolicy(const ParentPages& parent, Encoding encoding) : parent_(parent), encoding_(encoding) {}

  void store(std::span<OpenTable> tables, PageWriter& writer) const override;

  /// For a page that has just been hashed, and is the last of `table.pages`. While each page of the
  /// table turns out to be a patch, makes that patch now, so that the page is read from memory
  /// once.
  void patch_early(OpenTable& table, std::size_t at, PageWriter& writer) const;

  /// Whether the page equals its neighbour, whose layers can stay in place except for any patches.
  [[nodiscard]] bool can_keep(const OpenTable& table, std::size_t at) const;
  /// Whether the page has changed, and may yet keep some of its neighbour's layers.
  [[nodiscard]] bool may_build_on(const OpenTable& table, std::size_t at) const;

 private:
  /// Pages can look alike and yet differ too much for a patch. Each success earns another try.
  struct PatchTries {
    int left = 3;
    bool has_read_ahead = false;
  };

  [[nodiscard]] bool is_worth_comparing(const OpenTable& table, std::size_t at) const;

  /// Nothing if the patch would be too large, or the neighbour is damaged.
  [[nodiscard]] static std::optional<EncodedLayer> compare(const OpenTable& table, std::size_t at,
                                                           PageWriter& writer);

  // Each returns whether the page has its layers. If not, it is to be written whole.
  bool try_store_saved(OpenTable& table, std::size_t at, PageWriter& writer,
                       PatchTries& tries) const;
  bool try_store_edited(OpenTable& table, std::size_t at, PageWriter& writer) const;
  bool try_patch(OpenTable& table, std::size_t at, const EncodedLayer& patch,
                 PageWriter& writer) const;

  void read_ahead_after(const OpenTable& table, std::size_t at, PageWriter& writer) const;
  [[nodiscard]] std::vector<Layer> kept_layers(const OpenTable& table, std::size_t at,
                                               PageWriter& writer) const;

  const ParentPages& parent_;
  Encoding encoding_;
};

}  // namespace ckptdb::engine
