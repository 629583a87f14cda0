#include "read/read_plan.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/shape.hpp"
#include "core/workers.hpp"
#include "io/buffer.hpp"
#include "io/region.hpp"
#include "read/diff.hpp"
#include "read/staged_pages.hpp"

namespace ckptdb::engine {

void ReadPlan::add(const TensorRecord& holder, const Slice& slice, const Tensor& into) {
  add_request(holder, slice, into, nullptr, true);
}

void ReadPlan::add_request(const TensorRecord& holder, const Slice& slice, const Tensor& into,
                           const TensorRecord* earlier, bool is_certain) {
  with_context([&] { return snapshot_.describe(holder.info.name); },
               [&] {
                 const Slice complete = complete_slice(slice, holder.info.shape);
                 add_parts(holder, complete,
                           writable_memory(into, holder.info.dtype, shape_of(complete)), earlier,
                           is_certain);
               });
}

void ReadPlan::add_since(std::string_view name, const Slice& slice, const Tensor& into,
                         bool is_certain) {
  const TensorRecord& holder = snapshot_.holder_of(name);
  const TensorRecord* earlier = since_ != nullptr ? find_cut_alike(*since_, name, holder) : nullptr;
  add_request(holder, slice, into, earlier, is_certain);
}

void ReadPlan::add_check(const TensorRecord& holder, const Slice& slice, ByteView mapped) {
  const Shape& shape = holder.info.shape;
  const std::size_t earlier_parts = parts_.size();
  add_parts(holder, complete_slice(slice, shape), {.strides = Strides(shape.size())});
  if (parts_.size() > earlier_parts && parts_.back().box->paging.bytes == mapped.size()) {
    parts_.back().mapped = mapped;
  }
}

void ReadPlan::add_parts(const TensorRecord& holder, const Slice& slice, const Memory& memory,
                         const TensorRecord* earlier, bool is_certain) {
  const DType dtype = holder.info.dtype;
  for (const Box& box : holder.boxes) {
    auto part = BoxSlice::intersect(dtype, box, slice);
    if (!part) {
      continue;
    }
    const Box* held =
        earlier != nullptr ? earlier->boxes.data() + (&box - holder.boxes.data()) : nullptr;
    for (std::uint64_t item = 0; item < part->item_count();) {
      const std::uint64_t table = part->offset_of(item) / box.paging.table_size();
      const ByteRange range = box.paging.table_range(table);
      const std::uint64_t next = part->items_before(range.end());
      if (held == nullptr || !is_certain ||
          digest_of(held->tables[table]) != digest_of(box.tables[table])) {
        jobs_.push_back({parts_.size(), table});
        // Pages are read whole, so the cost follows the span of the items and not their number.
        job_bytes_.push_back(part->offset_of(next - 1) - part->offset_of(item) + item_size(dtype));
      }
      item = next;
    }
    parts_.push_back({&holder, &box,
                      BoxDestination(dtype, std::move(*part), memory, held != nullptr), held,
                      is_certain});
  }
}

std::vector<ReadPlan::Piece> ReadPlan::pieces_of(const Job& job, const TableVersions& table) const {
  const Part& part = parts_[job.part];
  const Paging& paging = part.box->paging;
  const auto mapped = [&](ByteRange range) {
    return part.mapped.subspan(range.offset, range.size);
  };
  const bool is_mapped = !part.mapped.empty() && try_page_in(mapped(paging.table_range(job.table)));
  std::vector<Piece> pieces;
  for (std::size_t at = 0; at < table.pages.size(); ++at) {
    const ByteRange range = paging.page_range(job.table, at);
    const PageDestination into(part.into, range);
    const Hash& wanted = table.pages[at].hash;
    const bool is_there = is_mapped ? hash_of(mapped(range)) == wanted
                                    : !table.held.empty() && table.held[at].hash == wanted &&
                                          (part.is_certain || hash_of(into.whole()) == wanted);
    if (!into.is_empty() && !is_there) {
      pieces.push_back({at, into});
    }
  }
  return pieces;
}

void ReadPlan::check_recorded_damage() const {
  const std::set<Extent> damaged = snapshot_.recorded_damage();
  OpenSegments files(snapshot_, ReadPattern::Scattered);
  PageReader reader(files);
  for (const Job& job : damaged.empty() ? std::span<const Job>() : std::span(jobs_)) {
    const Part& part = parts_[job.part];
    with_context([&] { return snapshot_.describe(part.tensor->info.name); },
                 [&] {
                   const TableRef listed{part.tensor, part.box, job.table};
                   const TableVersions table{listed, reader.pages_of(listed)};
                   for (const Piece& piece : pieces_of(job, table)) {
                     if (has_damaged_layer(damaged, table.pages[piece.at])) {
                       (void)reader.view(table.pages[piece.at], piece.into.page_size());
                     }
                   }
                 });
  }
}

/// One pass over a plan's pieces, on all cores.
class ReadPlan::Run {
 public:
  /// Does what the plan asks for one piece of a job. The difference may be null.
  using Work = std::function<void(std::size_t job, const Page&, const PageDifference*,
                                  const PageDestination&, PageReader&, DeviceWrites&)>;

  /// `hashes_results`: whether a page is hashed after its difference, and so must be there whole.
  Run(const ReadPlan& plan, bool hashes_results) : plan_(plan), hashes_results_(hashes_results) {
    if (plan.since_ != nullptr) {
      differences_.emplace(plan.snapshot_, *plan.since_, files_, hashes_results);
    }
  }

  /// Past this size, what is read will not stay in the processor's caches anyway.
  [[nodiscard]] bool is_large() const { return total_bytes_ > 8 * kMiB; }
  [[nodiscard]] OpenSegments& files() { return files_; }

  void for_each_piece(const Progress& progress, const Work& work) {
    prefetch_tables();
    // A folder's differences may well take less time to read than more threads take to start.
    Workers workers(plan_.snapshot_.store().options.threads, progress,
                    differences_ && files_.remote() == nullptr ? 1 : files_.fewest_readers());
    workers.run(plan_.job_bytes_, [&](Batch batch) {
      // Differences are a small part of their pages, so many more of them make up a request.
      const std::size_t fewest = differences_ ? 16 : 1;
      PageReader reader(files_);
      for (std::size_t at = batch.first; at < batch.last;) {
        const auto rest = std::span(plan_.job_bytes_).subspan(at, batch.last - at);
        const std::size_t count =
            std::min(rest.size(), std::max(fewest, files_.jobs_at_once(rest)));
        finish(at, open(at, count, reader), work, reader, workers);
        at += count;
      }
    });
    if (!damaged_jobs_.empty()) {
      throw Error(damaged_jobs_.begin()->second);
    }
  }

 private:
  void prefetch_tables() {
    std::vector<TableRef> tables;
    std::vector<TableRef> held;
    for (const Job& job : files_.remote() != nullptr ? plan_.jobs_ : std::span<const Job>()) {
      const Part& part = plan_.parts_[job.part];
      tables.push_back({part.tensor, part.box, job.table});
      if (part.earlier != nullptr) {
        held.push_back({part.tensor, part.earlier, job.table});
      }
    }
    files_.prefetch_tables(tables);
    if (differences_) {
      differences_->prefetch_held(held);
    }
  }

  /// Keeps the first damage that the job meets.
  template <typename Step>
  void noting_damage(OpenJob& job, const Step& step) const {
    auto damage = damage_in([&] {
      with_context([&] { return plan_.snapshot_.describe(job.table.listed.record->name()); }, step);
    });
    if (!job.damage) {
      job.damage = std::move(damage);
    }
  }

  /// Reads the jobs' tables, and finds the differences that can stand for their pages.
  std::vector<OpenJob> open(std::size_t first, std::size_t count, PageReader& reader) {
    std::vector<OpenJob> opened;
    opened.reserve(count);
    std::vector<TableVersions*> changed;
    for (const Job& each : std::span(plan_.jobs_).subspan(first, count)) {
      const Part& part = plan_.parts_[each.part];
      OpenJob& job = opened.emplace_back(OpenJob{{{part.tensor, part.box, each.table}}});
      noting_damage(job, [&] {
        job.table.pages = reader.pages_of(job.table.listed);
        if (part.earlier != nullptr && differences_) {
          job.table.held = differences_->held_pages(*part.earlier, each.table);
        }
        job.pieces = plan_.pieces_of(each, job.table);
      });
      for (const Piece& piece : job.table.held.empty() ? std::span<Piece>() : job.pieces) {
        if (!hashes_results_ || !piece.into.whole().empty()) {
          job.table.changed.push_back(piece.at);
        }
      }
      changed.push_back(&job.table);
    }
    if (differences_) {
      differences_->find(changed, reader);
    }
    return opened;
  }

  /// Announces the layers of as many jobs as make up a request, and then does those jobs.
  void finish(std::size_t first, std::vector<OpenJob> jobs, const Work& work, PageReader& reader,
              Workers& workers) {
    std::vector<Layer> layers;
    std::uint64_t bytes = 0;
    for (std::size_t done = 0, next = 0; next < jobs.size();) {
      for (const Piece& piece : jobs[next].pieces) {
        bytes += jobs[next].table.list_layers_to_read(piece.at, layers);
      }
      if (++next < jobs.size() && bytes < kPrefetchBytes) {
        continue;
      }
      if (bytes >= kPrefetchBytes) {
        workers.grow_to(files_.fewest_readers());
      }
      // This is only a hint. A segment that is missing fails the pages that need it.
      (void)damage_in([&] { reader.read_ahead(layers); });
      for (layers.clear(), bytes = 0; done < next; ++done) {
        finish(first + done, jobs[done], work, reader);
        workers.finished(plan_.job_bytes_[first + done]);
      }
    }
  }

  void finish(std::size_t number, OpenJob& job, const Work& work, PageReader& reader) {
    // At this many damaged jobs a read gives up, since a failing disk takes seconds over each page.
    constexpr std::size_t kMostDamagedJobs = 64;
    DeviceWrites writes;
    for (const Piece& piece : job.pieces) {
      noting_damage(job, [&] {
        work(number, job.table.pages[piece.at], job.table.difference_of(piece.at), piece.into,
             reader, writes);
      });
    }
    writes.transfer.finish();
    if (job.damage) {
      const std::scoped_lock lock(mutex_);
      damaged_jobs_.emplace(number, std::move(*job.damage));
      if (damaged_jobs_.size() == kMostDamagedJobs) {
        throw Error(damaged_jobs_.begin()->second);
      }
    }
  }

  const ReadPlan& plan_;
  bool hashes_results_;
  std::uint64_t total_bytes_ = std::reduce(plan_.job_bytes_.begin(), plan_.job_bytes_.end());
  OpenSegments files_{plan_.snapshot_,
                      is_large() ? ReadPattern::Sequential : ReadPattern::Scattered};
  std::optional<DifferenceFinder> differences_;
  std::mutex mutex_;
  std::map<std::size_t, Error> damaged_jobs_;
};

void ReadPlan::run(const Progress& progress) const {
  Run run(*this, /*hashes_results=*/true);
  run.for_each_piece(
      progress, [&](std::size_t /*job*/, const Page& page, const PageDifference* difference,
                    const PageDestination& into, PageReader& reader, DeviceWrites& writes) {
        const auto whole = into.whole();
        if (difference != nullptr && try_apply(*difference, page.hash, whole, reader)) {
          return;
        }
        if (whole.empty()) {
          into.fill_from(reader.view(page, into.page_size()), writes);
        } else if (run.is_large()) {
          reader.stream(page, whole);
        } else {
          reader.read(page, whole);
        }
      });
}

void ReadPlan::run_all_or_nothing(const UpdateOptions& options) const {
  Run run(*this, /*hashes_results=*/false);
  StagedPages staged(snapshot_.store().options, jobs_.size());
  run.for_each_piece(options.progress,
                     [&](std::size_t job, const Page& page, const PageDifference* difference,
                         const PageDestination& into, PageReader& reader, DeviceWrites& /*none*/) {
                       staged.stage(job, page, difference, into, reader);
                     });
  if (options.once_checked) {
    options.once_checked();
  }
  staged.write(job_bytes_, run.files());
}

void stream_tensor(const PinnedSnapshot& snapshot, const TensorRecord& holder,
                   const std::function<void(ByteView)>& sink) {
  constexpr std::uint64_t kPieceBytes = 32 * kMiB;
  const DType dtype = holder.info.dtype;
  const Shape& shape = holder.info.shape;
  const Strides strides = row_major_strides(dtype, shape);
  const std::uint64_t total = byte_size(dtype, shape);
  Buffer buffer;
  for (std::uint64_t done = 0; done < total;) {
    // A piece is one index of each outer dimension, and as many rows of the next dimension as fit.
    Slice slice;
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      const auto stride = static_cast<std::uint64_t>(strides[dim]);
      const std::uint64_t start = done / stride % shape[dim];
      const std::uint64_t count = std::max<std::uint64_t>(1, kPieceBytes / stride);
      slice.push_back({start, std::min(shape[dim], start + count)});
      if (stride <= kPieceBytes) {
        break;
      }
    }
    const Shape piece_shape = shape_of(complete_slice(slice, shape));
    const auto piece = buffer.take(byte_size(dtype, piece_shape));
    ReadPlan plan(snapshot);
    plan.add(holder, slice, Tensor::view(dtype, piece_shape, piece));
    plan.run({});
    sink(piece);
    done += piece.size();
  }
}

}  // namespace ckptdb::engine
