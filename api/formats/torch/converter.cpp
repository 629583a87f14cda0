
#include "converters.hpp"
#include "pickle/values.hpp"
#include "torch/archive.hpp"
#include "torch/tensors.hpp"

namespace ckptdb::formats::torch {
namespace {

using pickle::Pickle;

constexpr std::string_view kZipMagic = "PK\3\4";
/// The number that a legacy file's first pickle holds.
constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

using Storages = std::map<std::string, Blob>;

bool is_data(std::string_view name) { return pickle::is_plain_data(name) || is_torch_name(name); }

bool is_legacy(const std::string& start) {
  return pickle::starts_pickle(start) && start.find(kLegacyMagic) != std::string::npos;
}

bool has_usual_name(const Path& path) {
  return path.extension() == ".pt" || path.extension() == ".pth";
}

Match recognises(const Path& source) {
  const std::string start = start_of_file(source, 24);
  if (start.starts_with(kZipMagic) || is_legacy(start)) {
    return Match::ByContent;
  }
  return std::filesystem::is_regular_file(source) && has_usual_name(source) ? Match::ByName
                                                                            : Match::No;
}

std::map<std::string, StorageId> storages_in(const Pickle& pickle) {
  std::map<std::string, StorageId> ids;
  for (const pickle::Object* persistent : pickle.persistent_objects()) {
    const StorageId id(pickle, *persistent);
    ids.try_emplace(id.key, id);
  }
  return ids;
}

bool is_state_dict(const pickle::Object& root) {
  bool is_flat = !root.items.empty() &&
                 (root.kind == pickle::Kind::Dict || root.is_call_of("collections.OrderedDict"));
  for (std::size_t at = 0; is_flat && at < root.items.size(); at += 2) {
    is_flat = root.items[at]->is_text() && makes_tensor(*root.items[at + 1]);
  }
  return is_flat;
}

Value state_of(const Pickle& pickle, const Storages& storages, std::uint64_t file_bytes) {
  TensorMaker tensors(pickle, storages);
  pickle::ValueMaker values(pickle, file_bytes,
                            [&](const pickle::Object& object) { return tensors.make(object); });
  const std::string key(makes_tensor(pickle.root())    ? kLoneTensorKey
                        : is_state_dict(pickle.root()) ? kModelKey
                                                       : "");
  const Value content = values.make(pickle.root(), key);
  return key.empty() ? content : Dict{{key, content}};
}

Value read_zip(const Path& path) {
  constexpr std::uint64_t kLongestHeld = 64U << 20U;
  const Archive archive(path);
  const auto order = archive.find("byteorder");
  auto data = archive.find("data.pkl");
  if (!data) {
    unsupported("it is a zip file with no data.pkl");
  }
  if (order && order->text(16) != "little") {
    unsupported("it was written on a big-endian machine");
  }
  Cursor in(data->size <= kLongestHeld ? Blob::of_text(data->text(kLongestHeld)) : *data);
  const Pickle pickle(in, is_data);
  Storages storages;
  for (const auto& [key, id] : storages_in(pickle)) {
    const auto entry = archive.find("data/" + key);
    if (!entry || entry->size < id.bytes) {
      malformed("its storage {} is missing, or shorter than {} bytes", quote(key), id.bytes);
    }
    storages.emplace(key, *entry);
  }
  return state_of(pickle, storages, std::filesystem::file_size(path));
}

/// Three pickles that say what it is, the state, the order of its storages, and then those.
Value read_legacy(const Path& path) {
  Cursor in(Blob::of_file(path));
  const Pickle magic(in, is_data);
  const Pickle version(in, is_data);
  const Pickle system(in, is_data);
  if (const auto* is_little = system.find(system.root(), "little_endian");
      is_little != nullptr && !is_little->flag()) {
    unsupported("it was written on a big-endian machine");
  }
  const Pickle pickle(in, is_data);
  const Pickle keys(in, is_data);
  auto unread = storages_in(pickle);
  Storages storages;
  for (const pickle::Object* listed : keys.root().items) {
    const std::string key = keys.text_of(*listed);
    const auto id = unread.extract(key);
    if (!id || byte_size(id.mapped().dtype, {in.fixed<std::uint64_t>()}) != id.mapped().bytes) {
      malformed("its storage {} is not as its tensors say", quote(key));
    }
    storages.emplace(key, in.blob().part(in.position(), id.mapped().bytes));
    in.skip(id.mapped().bytes);
  }
  if (!unread.empty()) {
    malformed("its storage {} is missing", quote(unread.begin()->first));
  }
  in.expect_end();
  return state_of(pickle, storages, in.blob().size);
}

Checkpoint read(const Path& source, const ImportOptions& /*options*/) {
  return about_file(source, "a torch.save file", [&] {
    const std::string start = Cursor(Blob::of_file(source)).text(24);
    if (!start.starts_with(kZipMagic) && !is_legacy(start)) {
      malformed("it starts as neither its zip form nor its legacy form does");
    }
    return Checkpoint{is_legacy(start) ? read_legacy(source) : read_zip(source)};
  });
}

void write(const Snapshot& /*snapshot*/, const Destination& destination,
           const ExportOptions& /*options*/) {
  refuse(ErrorCode::Unsupported, destination.path,
         "would be a torch.save file, which of the known formats is only read; export to "
         "safetensors, or call torch.save(store.load(), path)");
}

}  // namespace

const Converter kConverter{
    "torch", recognises,
    [](const Destination& to) { return !to.is_folder && has_usual_name(to.path); }, read, write};

}  // namespace ckptdb::formats::torch
