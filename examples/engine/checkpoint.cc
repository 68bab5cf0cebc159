#include "checkpoint.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <set>

#include "json.h"

namespace engine {
namespace {

namespace fs = std::filesystem;

StoredTensor parse_entry(const Json& entry, std::string_view data) {
  const auto offsets = field<std::vector<int64_t>>(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0]) {
    fail("data_offsets must be a start and an end, not ", Json(offsets));
  }
  const auto start = static_cast<size_t>(offsets[0]);
  const auto end = static_cast<size_t>(offsets[1]);
  if (end > data.size()) fail("the file is truncated: it has ", data.size(), " bytes of data, not ", end);
  return {field<std::string>(entry, "dtype"), field<std::vector<int64_t>>(entry, "shape"),
          data.substr(start, end - start)};
}

std::string_view map_file(const fs::path& path, std::vector<std::shared_ptr<void>>& mappings) {
  if (!fs::is_regular_file(path)) fail("the file is missing");
  const size_t size = fs::file_size(path);
  if (size == 0) return {};
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail(std::generic_category().message(errno));
  void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  const int reason = errno;
  close(descriptor);
  if (data == MAP_FAILED) fail("cannot be mapped: ", std::generic_category().message(reason));
  mappings.emplace_back(data, [size](void* mapping) { munmap(mapping, size); });
  return {static_cast<const char*>(data), size};
}

std::set<std::string> shard_names(const fs::path& folder, const std::string& named) {
  if (named.ends_with(".safetensors")) return {named};
  const fs::path index = folder / (named.empty() ? "model.safetensors.index.json" : named);
  if (named.empty() && fs::exists(folder / "model.safetensors")) return {"model.safetensors"};
  if (named.empty() && !fs::exists(index)) {
    fail(folder.string(), ": has neither model.safetensors nor model.safetensors.index.json");
  }
  return parse_file(index, [](std::string_view text) {
    const Json json = parse_object(text);
    if (!has(json, "weight_map")) fail("weight_map is missing");
    std::set<std::string> names;
    for (const Json& name : json["weight_map"]) names.insert(as<std::string>(name, "a shard's name"));
    return names;
  });
}

}  // namespace

StoredTensors parse_safetensors(std::string_view file) {
  if (file.starts_with("version https://git-lfs")) fail("is a Git LFS pointer; run `git lfs pull`");
  uint64_t header_bytes = 0;
  if (file.size() < sizeof(header_bytes)) fail("the file is truncated: it has ", file.size(), " bytes");
  std::memcpy(&header_bytes, file.data(), sizeof(header_bytes));
  file.remove_prefix(sizeof(header_bytes));
  if (header_bytes > file.size()) {
    fail("the file is truncated or is not safetensors: its header takes ", header_bytes, " bytes, but ",
         file.size(), " follow");
  }
  const Json header = parse_object(file.substr(0, header_bytes));
  StoredTensors tensors;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    try {
      tensors[item.key()] = parse_entry(item.value(), file.substr(header_bytes));
    } catch (const std::runtime_error& error) {
      fail(item.key(), ": ", error.what());
    }
  }
  return tensors;
}

tkern::Format checked_format(const std::string& name, const StoredTensor& tensor,
                             const std::vector<int64_t>& shape) {
  static const std::map<std::string, tkern::Format> formats = {
      {"F32", tkern::Format::f32}, {"F16", tkern::Format::f16}, {"BF16", tkern::Format::bf16}};
  const auto format = formats.find(tensor.dtype);
  if (format == formats.end()) fail(name, ": is ", tensor.dtype, "; only F32, F16 and BF16 are supported");
  if (tensor.shape != shape) {
    fail(name, ": has shape ", Json(tensor.shape), ", but config.json implies ", Json(shape));
  }
  auto bytes = static_cast<double>(tkern::row_bytes(format->second, 1));  // a double cannot overflow
  for (const int64_t extent : shape) bytes *= static_cast<double>(extent);
  if (bytes != static_cast<double>(tensor.bytes.size())) {
    fail(name, ": its ", tensor.bytes.size(), " bytes do not match its type and shape");
  }
  return format->second;
}

Checkpoint open_checkpoint(const fs::path& folder, const std::string& named) {
  Checkpoint checkpoint;
  for (const std::string& name : shard_names(folder, named)) {
    try {
      StoredTensors shard = parse_safetensors(map_file(folder / name, checkpoint.mappings));
      checkpoint.tensors.merge(shard);
      if (!shard.empty()) fail(shard.begin()->first, " is also in another shard");
    } catch (const std::runtime_error& error) {
      fail((folder / name).string(), ": ", error.what());
    }
  }
  return checkpoint;
}

}  // namespace engine
