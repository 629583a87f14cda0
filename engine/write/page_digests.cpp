#include "write/page_digests.hpp"

#include <map>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/workers.hpp"
#include "device/gather.hpp"

namespace ckptdb::engine {
namespace {

/// Calls `visit` with each page of the table, as a range of its box, and the page's digest.
template <typename Visit>
void for_each_page(TensorToSave& tensor, std::uint64_t table, const Visit& visit) {
  const Paging& paging = tensor.box().paging;
  for (std::uint64_t at = 0; at < paging.pages_in(table); ++at) {
    visit(paging.page_range(table, at), tensor.digests[table * paging.pages_per_table + at]);
  }
}

}  // namespace

std::span<const PageDigest> digests_of(const TableRef& table, std::span<const PageDigest> digests) {
  return digests.empty()
             ? digests
             : digests.subspan(table.table * table.box->paging.pages_per_table, table.page_count());
}

void check_arrived(const TableRef& table, const Hash& arrived, const Hash& expected) {
  if (arrived != expected) {
    fail(ErrorCode::Conflict,
         "{} changed while it was being saved, or its device hashed or copied it wrongly",
         quote_node(table.record->info.name));
  }
}

void hash_on_devices(std::span<TensorToSave> tensors,
                     const std::function<bool(const TensorToSave&)>& wanted) {
  std::map<const DeviceAccess*, std::vector<TensorToSave*>> by_device;
  for (TensorToSave& each : tensors) {
    if (const DeviceAccess* device = device_of(*each.tensor);
        device && each.digests.empty() && (!wanted || wanted(each))) {
      by_device[device].push_back(&each);
    }
  }
  if (by_device.empty()) {
    return;
  }
  run_at_once(by_device.size(), static_cast<unsigned>(by_device.size()), [&](std::size_t number) {
    DeviceTransfer transfer;
    for (TensorToSave* each : std::next(by_device.begin(), static_cast<long>(number))->second) {
      const DeviceTensor on_device(*each->tensor);
      each->digests.resize(each->box().paging.page_count());
      for (std::uint64_t table = 0; table < each->box().tables.size(); ++table) {
        for_each_page(*each, table, [&](ByteRange page, PageDigest& digest) {
          transfer.hash(on_device, page.offset, page.size, digest);
        });
      }
    }
    transfer.finish();
  });
}

void hash_on_host(std::span<TensorToSave* const> tensors, unsigned threads) {
  std::vector<std::pair<TensorToSave*, std::uint64_t>> tables;
  std::vector<std::uint64_t> sizes;
  for (TensorToSave* each : tensors) {
    const Paging& paging = each->box().paging;
    for (std::uint64_t table = 0; each->digests.empty() && table < paging.table_count(); ++table) {
      tables.emplace_back(each, table);
      sizes.push_back(paging.table_range(table).size);
    }
    each->digests.resize(paging.page_count());
  }
  const Progress none;
  Workers(threads, none).run(sizes, [&](Batch batch) {
    Buffer gathered;
    for (const auto& [each, table] : std::span(tables).first(batch.last).subspan(batch.first)) {
      const Tensor& tensor = *each->tensor;
      const auto plain = plain_bytes(tensor);
      for_each_page(*each, table, [&](ByteRange page, PageDigest& digest) {
        if (!plain) {
          gather(tensor, page.offset, gathered.take(page.size));
        }
        digest = PageDigest::of(
            plain ? plain->subspan(page.offset, page.size) : gathered.take(page.size),
            tensor.dtype);
      });
    }
  });
}

}  // namespace ckptdb::engine
