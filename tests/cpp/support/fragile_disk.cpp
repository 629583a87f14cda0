#include "support/fragile_disk.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace ckptdb::test {

void write_image(const DiskImage& image, const fs::path& folder) {
  fs::remove_all(folder);
  fs::create_directory(folder);
  for (const auto& [name, content] : image) {
    if (content) {
      overwrite_file(folder / name, *content);
    } else {
      fs::create_directory(folder / name);
    }
  }
}

FragileDisk::FragileDisk(fs::path folder) : folder_(std::move(folder)) {}

void FragileDisk::NameChange::apply(Names& names) const {
  names.erase(removed);
  if (!added.empty()) {
    names[added] = inode;
  }
}

std::vector<DiskImage> FragileDisk::cut_power(std::mt19937_64& random, int random_images) const {
  const auto any_fate = [&] { return static_cast<Fate>(random() % 3); };
  std::vector<DiskImage> images;
  for (const bool most_land : {false, true}) {
    for (const Fate fate : {Fate::Vanishes, Fate::Lands}) {
      images.push_back(image([&](std::size_t) { return most_land; }, [&] { return fate; }));
    }
    for (std::size_t odd = 0; odd < changes_.size(); ++odd) {
      // Leases are never synced, so they pile up; the random images cover them.
      if (changes_[odd].folder().filename() != "leases") {
        images.push_back(image([&](std::size_t at) { return most_land != (at == odd); }, any_fate));
      }
    }
  }
  for (int count = 0; count < random_images; ++count) {
    images.push_back(image([&](std::size_t) { return random() % 2 == 0; }, any_fate));
  }
  return images;
}

DiskImage FragileDisk::image(const std::function<bool(std::size_t)>& name_lands,
                             const std::function<Fate()>& fate_of_write) const {
  Names names = synced_names_;
  for (std::size_t at = 0; at < changes_.size(); ++at) {
    if (name_lands(at)) {
      changes_[at].apply(names);
    }
  }
  DiskImage image;
  for (const auto& [name, inode] : names) {
    if (!name.has_parent_path() || image.contains(name.parent_path())) {
      image[name] =
          inode->is_folder ? std::nullopt : std::optional(content_of(*inode, fate_of_write));
    }
  }
  return image;
}

Bytes FragileDisk::content_of(const Inode& inode, const std::function<Fate()>& fate) {
  Bytes content = inode.synced;
  for (const auto& [offset, bytes] : inode.writes) {
    if (const Fate chosen = fate(); chosen != Fate::Vanishes) {
      content.resize(std::max(content.size(), offset + bytes.size()));
      std::memset(&content[offset], 0xa5, bytes.size());
      std::memcpy(&content[offset], bytes.data(), bytes.size() / (chosen == Fate::Tears ? 2 : 1));
    }
  }
  return content;
}

int FragileDisk::open(const char* path, int flags) {
  const int descriptor = FileSystem::open(path, flags);
  opened_[descriptor] = relative(path);
  return (flags & O_CREAT) == 0
             ? descriptor
             : record(descriptor, {{}, relative(path), std::make_shared<Inode>()});
}

ssize_t FragileDisk::write(int descriptor, const void* data, std::size_t size, off_t offset) {
  const ssize_t count = FileSystem::write(descriptor, data, size, offset);
  const auto* bytes = static_cast<const std::byte*>(data);
  names_.at(opened_.at(descriptor))->writes.emplace_back(offset, Bytes(bytes, bytes + count));
  on_change();
  return count;
}

int FragileDisk::sync_file(int descriptor) {
  if (!forgets_sync(opened_.at(descriptor))) {
    Inode& inode = *names_.at(opened_.at(descriptor));
    inode.synced = content_of(inode, [] { return Fate::Lands; });
    inode.writes.clear();
  }
  on_change();
  return 0;
}

int FragileDisk::sync_folder(int descriptor) {
  const fs::path folder = opened_.at(descriptor);
  if (!forgets_sync(folder)) {
    std::erase_if(changes_, [&](const NameChange& change) {
      if (change.folder() == folder) {
        change.apply(synced_names_);
      }
      return change.folder() == folder;
    });
  }
  on_change();
  return 0;
}

int FragileDisk::rename(const char* from, const char* to, unsigned flags) {
  const int status = FileSystem::rename(from, to, flags);
  const auto known = names_.find(relative(from));
  return known == names_.end() ? status
                               : record(status, {known->first, relative(to), known->second});
}

int FragileDisk::unlink(const char* path) {
  const int status = FileSystem::unlink(path);
  return names_.contains(relative(path)) ? record(status, {relative(path), {}, nullptr}) : status;
}

int FragileDisk::make_folder(const char* path) {
  return record(FileSystem::make_folder(path),
                {{}, relative(path), std::make_shared<Inode>(Inode{.is_folder = true})});
}

int FragileDisk::record(int status, const NameChange& change) {
  if (status >= 0) {
    change.apply(names_);
    changes_.push_back(change);
    on_change();
  }
  return status;
}

fs::path FragileDisk::relative(const char* path) const {
  return path == folder_ ? fs::path() : fs::path(path).lexically_relative(folder_);
}

}  // namespace ckptdb::test
