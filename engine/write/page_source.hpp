#pragma once

// The first stage of the write pipeline. A page source answers two questions about the pages of a
// table: their hashes and samples, and their bytes. Saves, edits, parts of a commit, copies and
// compaction each bring a source. The later stages never learn where a tensor lies.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "codec/packing.hpp"
#include "read/page_reader.hpp"
#include "write/page_digests.hpp"

namespace ckptdb::engine {

class PageSource;

/// The pipeline's unit of work: the pages of one page table, of which there are at most 32.
struct TableJob : TableRef {
  PageTable* result;  ///< The same table as listed(), to be filled in.
  PageSource* source;
};

/// Adds a job for each table of `box`, which is one of the boxes of `record`.
void add_jobs(std::vector<TableJob>& jobs, const TensorRecord& record, Box& box,
              PageSource& source);

enum class PageChange : std::uint8_t {
  None,
  Written,  ///< The page becomes a patch if it can.
  Flatten,  ///< The page is stored raw, whether or not it was written.
};

/// A job on its way through the pipeline.
struct OpenTable : TableJob {
  /// What the source of an edit knows, so that the pipeline need not search for it. An edit's
  /// memory shows stored pages unchecked, so each is checked before a change to it is stored.
  struct Edit {
    const PageTable* origin = nullptr;      ///< The table in the parent. Null means zeros.
    std::span<const PageChange> changes{};  ///< One for each page; empty if no page has changed.
  };

  // The source sets these fields.
  /// Each page has its hash and sample, and by the end of the pipeline its layers too.
  std::vector<Page> pages{};
  std::vector<ByteView> bytes{};             ///< Each page's bytes; empty if not at hand.
  std::shared_ptr<const void> keep_alive{};  ///< Keeps `bytes` valid.
  std::optional<Edit> edit{};                ///< A source that sets this also sets `neighbours`.

  // The classifier sets these fields.
  /// The pages in the same places of a similar snapshot. May be shorter than `pages`.
  std::vector<Page> neighbours{};
  std::vector<std::size_t> unusable{};  ///< The neighbours that nothing may build on.
  std::vector<std::size_t> unshared{};  ///< The pages that no stored page can stand for.

  // The pipeline sets these fields, in a save.
  /// Called for each page that add_page() has just hashed, and so has in the processor's cache.
  std::function<void(OpenTable&, std::size_t at)> once_hashed{};
  /// The parent's table that gave `neighbours` before the hashes were all known, if any did.
  const PageTable* guessed = nullptr;
  /// For the first pages, the patches on their neighbours that `once_hashed` has made.
  std::vector<std::pair<Codec, Bytes>> early_patches{};

  /// Hashes and samples the next page, and checks it against the table's `digests`, if it has any.
  void add_page(ByteView page, std::span<const PageDigest> digests = {});
  /// Adds a page whose bytes are not at hand.
  void add_page(Page page);

  /// Null if the page has no usable neighbour.
  [[nodiscard]] const Page* neighbour_of(std::size_t at) const;
  [[nodiscard]] PageChange change_of(std::size_t at) const {
    return edit && !edit->changes.empty() ? edit->changes[at] : PageChange::None;
  }
  /// Decides by the page's hash and not its bytes, which the caller may have changed since.
  [[nodiscard]] bool is_all_zero(std::size_t at) const;
  [[nodiscard]] WordForm words() const { return word_form_of(record->info.dtype); }
};

/// What a source may use on the thread that calls it.
struct SourceContext {
  PageReader reader;  ///< Reads the store that the source's pages lie in, if any.
  /// Memory for one table's bytes. The number of such buffers is bounded, so a call may wait.
  std::function<std::span<std::byte>(std::uint64_t size)> scratch;
};

/// Many threads call a source at once, each about a table of its own.
class PageSource {
 public:
  virtual ~PageSource() = default;

  /// Sets the pages of `table`, and the bytes of any page that is at hand anyway.
  virtual void describe(OpenTable& table, SourceContext& context) = 0;

  /// Called once `table.unshared` is known, for a source that fetches pages best together.
  virtual void prefetch(OpenTable& /*table*/, SourceContext& /*context*/) {}

  /// The bytes of a page that describe() left without any, valid until the next call. Called only
  /// for a page that has to be written. The default reads the page's layers.
  [[nodiscard]] virtual ByteView fetch(const OpenTable& table, std::size_t at,
                                       SourceContext& context);

  /// About how many bytes the job will go through, by which work is divided between threads.
  [[nodiscard]] virtual std::uint64_t cost_of(const TableRef& table) const { return table.size(); }
};

/// A box in the caller's memory, which is hashed where it lies if it is row-major. From a GPU, only
/// the pages that have to be written are fetched.
class TensorSource final : public PageSource {
 public:
  /// `tensor` has the shape of the box, is not on a GPU, and must outlive this object.
  explicit TensorSource(const Tensor& tensor) : tensor_(tensor) {}
  /// `source` must outlive this object. If it is on a GPU, it must have its digests by describe().
  explicit TensorSource(const TensorToSave& source)
      : tensor_(*source.tensor), digests_(&source.digests) {}

  void describe(OpenTable& table, SourceContext& context) override;
  void prefetch(OpenTable& table, SourceContext& context) override;

 private:
  const Tensor& tensor_;
  const std::vector<PageDigest>* digests_ = nullptr;
};

/// Boxes that are stored already. Their pages come from the page tables that the boxes list,
/// without any step patches.
class StoredSource final : public PageSource {
 public:
  void describe(OpenTable& table, SourceContext& context) override {
    table.pages = context.reader.pages_of(table);
    std::ranges::for_each(table.pages, [](Page& page) { page.step.reset(); });
  }
};

}  // namespace ckptdb::engine
