#pragma once

// The first stage of the write pipeline. A page source answers two questions about the pages of a
// table: their hashes, and their bytes. Saves, edits, parts of a commit, copies and compaction each
// bring a source, so a new place for tensors to lie, such as a device, needs only a new source.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "codec/planes.hpp"
#include "read/page_reader.hpp"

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
  Written,  ///< It becomes a patch if it can.
  Flatten,  ///< It is stored raw, whether or not it was written.
};

/// A job on its way through the pipeline.
struct OpenTable : TableJob {
  /// What the source of an edit knows, so that the pipeline need not search for it. An edit's
  /// memory shows the origin's pages unchecked, so each is checked before a change to it is stored.
  struct Edit {
    const PageTable* origin = nullptr;      ///< In the parent. Null means zeros.
    std::span<const PageChange> changes{};  ///< One for each page, or none if none has changed.
  };

  // The source sets these.
  /// Each has its hash and sample. By the end of the pipeline each has its layers too.
  std::vector<Page> pages{};
  std::vector<ByteView> bytes{};       ///< Of each page that is at hand, and else empty.
  std::shared_ptr<const void> hold{};  ///< Keeps `bytes` valid.
  std::optional<Edit> edit{};          ///< With this it also sets `neighbours`.

  // The classifier sets these.
  /// Stored pages in the same places of a similar snapshot, as far as it has any.
  std::vector<Page> neighbours{};
  std::vector<std::size_t> unusable{};  ///< The neighbours that nothing may build on.
  std::vector<std::size_t> own{};       ///< The pages that no stored page can stand for.

  /// Hashes and samples the next page.
  void add_page(ByteView page);

  /// Null if there is none that can be used.
  [[nodiscard]] const Page* neighbour_of(std::size_t at) const;
  [[nodiscard]] PageChange change_of(std::size_t at) const {
    return edit && !edit->changes.empty() ? edit->changes[at] : PageChange::None;
  }
  /// It goes by the hash and not the bytes, which the caller may have changed since.
  [[nodiscard]] bool is_all_zero(std::size_t at) const;
  [[nodiscard]] WordForm words() const { return word_form_of(record->info.dtype); }
};

/// What a source may use on the thread that calls it.
struct SourceContext {
  PageReader reader;  ///< For the store that its pages lie in, if they do.
  /// Memory for one table's bytes. Only so many threads have any at once, so this may wait.
  std::function<std::span<std::byte>(std::uint64_t size)> scratch;
};

/// Many threads call a source at once, each about a table of its own.
class PageSource {
 public:
  virtual ~PageSource() = default;

  /// Sets the pages of `table`, and the bytes of any that cost nothing more to give.
  virtual void describe(OpenTable& table, SourceContext& context) = 0;

  /// The bytes of a page that describe() left without any, valid until the next call. It is called
  /// only for a page that has to be written. By default it reads the page's layers.
  [[nodiscard]] virtual ByteView fetch(const OpenTable& table, std::size_t at,
                                       SourceContext& context);

  /// About how many bytes the job will go through, by which work is divided between threads.
  [[nodiscard]] virtual std::uint64_t cost_of(const TableRef& table) const { return table.size(); }
};

/// A box in the caller's memory, which is hashed where it lies if it is row-major.
class TensorSource final : public PageSource {
 public:
  /// `tensor` has the shape of the box, and must outlive this.
  explicit TensorSource(const Tensor& tensor) : tensor_(tensor) {}
  void describe(OpenTable& table, SourceContext& context) override;

 private:
  const Tensor& tensor_;
};

/// Boxes whose tables still list the pages that some store has for them.
class StoredSource final : public PageSource {
 public:
  void describe(OpenTable& table, SourceContext& context) override {
    table.pages = context.reader.pages_of(table);
  }
};

}  // namespace ckptdb::engine
