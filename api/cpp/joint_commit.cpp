#include "ckptdb/joint_commit.hpp"

#include "core/fail.hpp"
#include "write/change_queue.hpp"
#include "write/joint_commit.hpp"
#include "write/parts.hpp"

namespace ckptdb {

JointCommit::JointCommit(std::unique_ptr<engine::CommitCoordinator> save,
                         std::shared_ptr<engine::ChangeQueue> changes)
    : save_(std::move(save)), changes_(std::move(changes)) {}
JointCommit::JointCommit(JointCommit&& other) noexcept = default;
JointCommit& JointCommit::operator=(JointCommit&& other) noexcept = default;
JointCommit::~JointCommit() = default;

Bytes JointCommit::ticket() const {
  check_running();
  return save_->ticket();
}

SnapshotInfo JointCommit::publish(const Value& state, std::span<const Bytes> receipts) {
  check_running();
  const auto save = std::move(save_);
  const engine::ChangeQueue::InOrder in_order(*changes_);
  return save->publish(state, receipts);
}

void JointCommit::check_running() const {
  if (!save_) {
    engine::fail(ErrorCode::InvalidArgument, "the commit has ended");
  }
}

Bytes digest_of(const Tensor& tensor) {
  constexpr std::size_t kOnly = 0;
  engine::Parts parts({{"tensor", Shape(tensor.shape.size()), tensor}});
  return parts.digests({&kOnly, 1}, /*threads=*/1).front();
}

}  // namespace ckptdb
