#include "joint/joint_save.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/fail.hpp"
#include "core/shape.hpp"
#include "core/tree.hpp"
#include "io/folder.hpp"
#include "joint/messages.hpp"
#include "write/commit.hpp"

namespace ckptdb::engine {
namespace {

SaveOptions checked(SaveOptions options) {
  check_options(options);
  return options;
}

/// Gives each TensorInfo of a state the boxes that were written under its name.
class Assembly {
 public:
  void add(Receipt receipt) {
    elsewhere_.written.add(receipt.written);
    for (Receipt::Part& part : receipt.parts) {
      unplaced_[part.name].push_back(std::move(part));
    }
  }

  Value fill(const Value& state) {
    Value filled = replace_leaves(state, [&](const Value& leaf) {
      const auto* info = leaf.get_if<TensorInfo>();
      return info != nullptr ? tensor_for(*info) : leaf;
    });
    if (!unplaced_.empty()) {
      fail(ErrorCode::InvalidArgument, "a part of {} was written, and the state has no such tensor",
           quote(unplaced_.begin()->first));
    }
    return filled;
  }

  /// Checks that this process sees every segment that the boxes need.
  WrittenElsewhere take(const Layout& layout) {
    for (const auto& [segment, use] : elsewhere_.written.segments) {
      if (size_if_present(layout.segment(segment)) != use.size) {
        fail(ErrorCode::Corruption,
             "{}, which a part needs, is missing or has another size; nothing was published",
             quote(layout.segment(segment).native()));
      }
    }
    return std::move(elsewhere_);
  }

 private:
  /// One node in two places is a tie. Its source is never read.
  Value tensor_for(const TensorInfo& info) {
    const auto [known, is_new] = tensors_.try_emplace(info.name);
    if (is_new) {
      const ByteSource nothing = [](std::uint64_t /*offset*/, std::span<std::byte> /*out*/) {};
      known->second = Tensor{info.dtype, info.shape, nothing, info.kind, info.attributes};
      elsewhere_.boxes[known->second.get_if<Tensor>()] = boxes_of(info);
    }
    if (const auto* first = known->second.get_if<Tensor>();
        first->dtype != info.dtype || first->shape != info.shape) {
      fail(ErrorCode::InvalidArgument, "the state has two different tensors named {}",
           quote(info.name));
    }
    return known->second;
  }

  std::vector<Box> boxes_of(const TensorInfo& info) {
    (void)byte_size(info.dtype, info.shape);
    std::vector<Box> boxes;
    for (Receipt::Part& part : unplaced_[info.name]) {
      if (part.dtype != info.dtype) {
        fail(ErrorCode::InvalidArgument, "{} is {}, and a part of it is {}", quote(info.name),
             dtype_name(info.dtype), dtype_name(part.dtype));
      }
      boxes.push_back(std::move(part.box));
    }
    unplaced_.erase(info.name);
    std::ranges::sort(boxes, {}, &Box::offset);
    if (!boxes_tile(boxes, info.shape)) {
      fail(ErrorCode::InvalidArgument,
           "the {} parts of {} leave a gap in its {}, overlap, or reach outside it", boxes.size(),
           quote(info.name), describe_type(info.dtype, info.shape));
    }
    return boxes;
  }

  std::unordered_map<std::string, std::vector<Receipt::Part>> unplaced_;
  std::unordered_map<std::string, Value> tensors_;
  WrittenElsewhere elsewhere_;
};

}  // namespace

JointSave::JointSave(StoreFolder store, SaveOptions options)
    : store_(std::move(store)),
      options_(checked(std::move(options))),
      parent_(Parent::pin(store_, options_)),
      lease_(store_, Lease::Writers::Many) {
  Ticket ticket{.store = store_.uuid,
                .lease = lease_.id(),
                .encoding = options_.encoding,
                .full = options_.full,
                .scrub_turn = parent_.scrub_turn};
  if (parent_.snapshot && !options_.full) {
    ticket.parent =
        parse_manifest_name(parent_.snapshot->manifest().file().path().filename().native());
    ticket.lost = Base::lost_segments(*parent_.snapshot, {parent_.scrub_turn, 1});
  }
  ticket_ = ticket.encode();
}

SnapshotInfo JointSave::publish(const Value& state, std::span<const Bytes> receipts) {
  Assembly assembly;
  for (const Bytes& encoded : receipts) {
    Receipt receipt = Receipt::decode(encoded);
    if (receipt.lease != lease_.id()) {
      fail(ErrorCode::InvalidArgument, "a receipt belongs to another commit");
    }
    assembly.add(std::move(receipt));
  }
  Value filled = assembly.fill(state);
  return Save(std::move(filled), options_, assembly.take(store_.layout))
      .commit(store_, parent_, lease_);
}

}  // namespace ckptdb::engine
