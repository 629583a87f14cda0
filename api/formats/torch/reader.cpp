#include "torch/reader.hpp"

#include <memory>

#include "common/nodes.hpp"
#include "pickle/numpy.hpp"
#include "torch/script.hpp"

namespace ckptdb::formats::torch {
namespace {

using pickle::Kind;
using pickle::Object;
using pickle::Pickle;
using pickle::Place;

/// The number that a legacy file's first pickle holds.
constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr const char* kAttributesKey = "module_attributes";
constexpr const char* kConstantsKey = "constants";

/// A pickle, with the bytes of the tensors that it refers to.
struct Saved {
  std::unique_ptr<const Pickle> pickle;
  std::map<std::string, Blob> storages{};
  std::uint64_t file_bytes = 0;
};

std::map<std::string, StorageId> storages_in(const Pickle& pickle) {
  std::map<std::string, StorageId> ids;
  for (const Object* persistent : pickle.persistent_objects()) {
    const StorageId id(pickle, *persistent);
    ids.try_emplace(id.key, id);
  }
  return ids;
}

class Archive {
 public:
  Archive(const Blob& file, const ReadOptions& options) : zip_(file, options), size_(file.size) {
    const auto folder = folder_of_pickle(zip_);
    if (!folder) {
      unsupported("it is a zip file with no data.pkl");
    }
    folder_ = *folder;
    if (const auto order = find("byteorder"); order && order->text(16) != "little") {
      unsupported("it was written on a big-endian machine");
    }
  }

  [[nodiscard]] std::optional<Blob> find(const std::string& name) const {
    return zip_.find(folder_ + name);
  }
  [[nodiscard]] bool is_script() const { return zip_.has(folder_ + "constants.pkl"); }

  /// The pickle NAME.pkl, whose storages are in the folder NAME.
  [[nodiscard]] Saved read(const std::string& name) const {
    constexpr std::uint64_t kLongestHeld = 64U << 20U;
    const Blob data = find(name + ".pkl").value();
    Cursor in(data.size <= kLongestHeld ? Blob::of_text(data.text(kLongestHeld)) : data);
    Saved saved{.pickle = std::make_unique<Pickle>(in), .file_bytes = size_};
    for (const auto& [key, id] : storages_in(*saved.pickle)) {
      const auto entry = find(fmt::format("{}/{}", name, key));
      if (!entry || entry->size < id.bytes) {
        malformed("its storage {} is missing, or shorter than {} bytes", quote(key), id.bytes);
      }
      saved.storages.emplace(key, *entry);
    }
    return saved;
  }

 private:
  ZipReader zip_;
  std::uint64_t size_;
  std::string folder_;
};

/// Three pickles that say what it is, the state, the order of its storages, and then those.
Saved read_legacy(const Blob& file) {
  Cursor in(file);
  const Pickle magic(in);
  const Pickle version(in);
  const Pickle system(in);
  if (const auto* is_little = system.find(system.root(), "little_endian");
      is_little != nullptr && !is_little->flag()) {
    unsupported("it was written on a big-endian machine");
  }
  Saved saved{.pickle = std::make_unique<Pickle>(in), .file_bytes = file.size};
  const Pickle keys(in);
  auto unread = storages_in(*saved.pickle);
  for (const Object* listed : keys.root().items) {
    const std::string key = keys.text_of(*listed);
    const auto id = unread.extract(key);
    if (!id || byte_size(id.mapped().dtype, {in.fixed<std::uint64_t>()}) != id.mapped().bytes) {
      malformed("its storage {} is not as its tensors say", quote(key));
    }
    saved.storages.emplace(key, file.part(in.position(), id.mapped().bytes));
    in.skip(id.mapped().bytes);
  }
  if (!unread.empty()) {
    malformed("its storage {} is missing", quote(unread.begin()->first));
  }
  in.expect_end();
  return saved;
}

/// Null for the legacy form.
std::unique_ptr<Archive> open_archive(const Blob& file, const ReadOptions& options) {
  const std::string start = file.start(kBytesToRecognise);
  if (is_legacy(start)) {
    return nullptr;
  }
  if (pickle::starts_pickle(start) && start.size() == kBytesToRecognise) {
    unsupported("it is a plain pickle; if you trust it, load it and save it with torch.save");
  }
  if (!ZipReader::starts(start)) {
    malformed("it is truncated, or starts as neither its zip form nor its legacy form does");
  }
  return std::make_unique<Archive>(file, options);
}

bool is_dict(const Object& object) {
  return object.kind == Kind::Dict || object.is_call_of("collections.OrderedDict") ||
         object.is_call_of("collections.defaultdict");
}

/// PyTorch's own state dicts have values other than tensors only under these names.
bool may_be_no_tensor(const std::string& key) {
  return key.ends_with("_extra_state") || key.find("_packed_params") != std::string::npos;
}

bool is_state_dict(const Pickle& pickle) {
  const Object& root = pickle.root();
  bool is_flat = !root.items.empty() && is_dict(root);
  for (std::size_t at = 0; is_flat && at < root.items.size(); at += 2) {
    is_flat = root.items[at]->is_text() && (makes_tensor(*root.items[at + 1]) ||
                                            may_be_no_tensor(pickle.text_of(*root.items[at])));
  }
  return is_flat;
}

/// `state` is a dict, which may have a tag.
Value with_entry(const Value& state, const char* key, const Value& value) {
  Dict entries = expected<Dict>(state, "the state");
  entries.emplace_back(key, value);
  const auto* tagged = state.get_if<Tagged>();
  return tagged != nullptr ? Tagged{tagged->tag, std::move(entries), tagged->extra}
                           : Value(std::move(entries));
}

/// Makes the values of one pickle.
class Maker {
 public:
  /// With `find_parts`, each module becomes its state dict.
  explicit Maker(const Saved& saved, const FindParts& find_parts = nullptr)
      : root_(saved.pickle->root()),
        tensors_(*saved.pickle, saved.storages),
        values_(
            *saved.pickle, saved.file_bytes, pickle::Instances::KeepAsRecords,
            [this](const Object& object, const Place& place) { return special(object, place); }) {
    if (find_parts) {
      state_dicts_.emplace(values_, tensors_, find_parts);
    }
  }
  Maker(const Maker&) = delete;
  Maker& operator=(const Maker&) = delete;

  Value value_at(const std::string& name) { return values_.make(root_, {name}); }

  Value state_with_it_at(const std::string& key) {
    const Value state = key.empty() ? value_at("") : Dict{{key, value_at(key)}};
    const Dict attributes = state_dicts_ ? state_dicts_->make_attributes({kAttributesKey}) : Dict();
    return attributes.empty() ? state : with_entry(state, kAttributesKey, attributes);
  }

 private:
  std::optional<Value> special(const Object& object, const Place& place) {
    if (const Object* content = without_type_tag(object)) {
      return values_.make(*content, place);
    }
    auto value = tensors_.make(object, values_, place);
    return value || !state_dicts_ ? value : state_dicts_->make(object, place);
  }

  const Object& root_;
  TensorMaker tensors_;
  pickle::ValueMaker values_;
  std::optional<StateDictMaker> state_dicts_;
};

Value state_of(const Saved& saved, const FindParts& find_parts) {
  const Object& root = saved.pickle->root();
  const std::string key(makes_tensor(root) || pickle::makes_array(root)    ? kLoneTensorKey
                        : is_state_dict(*saved.pickle) || find_parts(root) ? kModelKey
                                                                           : "");
  // Only a dict has a place for what a state dict leaves out, so elsewhere a module stays whole.
  return Maker(saved, !key.empty() || is_dict(root) ? find_parts : nullptr).state_with_it_at(key);
}

/// Tracing and freezing turn tensors into constants of the code.
Value state_of_script(const Archive& archive) {
  const Saved saved = archive.read("data");
  ScriptModules modules(*saved.pickle, [&](const std::string& name) { return archive.find(name); });
  const Value state =
      state_of(saved, [&](const Object& object) { return modules.parts_of(object); });
  const Saved constants = archive.read(kConstantsKey);
  return constants.storages.empty()
             ? state
             : with_entry(state, kConstantsKey, Maker(constants).value_at(kConstantsKey));
}

}  // namespace

bool is_legacy(std::string_view start) {
  return pickle::starts_pickle(start) && start.find(kLegacyMagic) != std::string::npos;
}

std::optional<std::string> folder_of_pickle(const ZipReader& zip) {
  // A file that was unpacked and packed again may have lost its folder.
  const std::string first = zip.names().empty() ? "" : zip.names()[0];
  for (const std::string& folder : {first.substr(0, first.find('/') + 1), std::string()}) {
    if (zip.has(folder + "data.pkl")) {
      return folder;
    }
  }
  return std::nullopt;
}

Value read_state(const Blob& file, const ReadOptions& options) {
  const auto archive = open_archive(file, options);
  if (archive && archive->is_script()) {
    return state_of_script(*archive);
  }
  const Saved saved = archive ? archive->read("data") : read_legacy(file);
  return state_of(saved,
                  [&](const Object& object) { return parts_of_pickled(*saved.pickle, object); });
}

Value read_value(const Blob& file, const std::string& name, const ReadOptions& options) {
  const auto archive = open_archive(file, options);
  return Maker(archive ? archive->read("data") : read_legacy(file)).value_at(name);
}

Value read_value(const Path& file, const std::string& name, const ReadOptions& options) {
  return about_file(file, kDescription,
                    [&] { return read_value(Blob::of_file(file), name, options); });
}

}  // namespace ckptdb::formats::torch
