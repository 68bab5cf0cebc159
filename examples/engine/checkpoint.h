// The tensors of a safetensors checkpoint, in one file or in shards, mapped into memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tkern/core/format.h"

namespace engine {

struct StoredTensor {
  std::string dtype;
  std::vector<int64_t> shape;
  std::span<const char> bytes;  ///< Of any alignment.
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// The tensors in the bytes of one safetensors file. Throws if any lies outside them.
StoredTensors parse_safetensors(std::string_view file);

/// The format of a tensor that must have this shape, a float type and the bytes to match.
tkern::Format checked_format(const std::string& name, const StoredTensor& tensor,
                             const std::vector<int64_t>& shape);

struct Checkpoint {
  StoredTensors tensors;
  std::vector<std::shared_ptr<void>> mappings;
};

/// Maps the file or index `named`; without one model.safetensors, or else model.safetensors.index.json.
Checkpoint open_checkpoint(const std::filesystem::path& folder, const std::string& named = "");

}  // namespace engine
