// A checkpoint's tensors, checked against its config and arranged as tkern's layers take them.
#pragma once

#include <variant>
#include <vector>

#include "checkpoint.h"
#include "config.h"
#include "device.h"

namespace engine {

struct ModelWeights {
  tkern::ConstAnyView embedding, final_norm, head;
  std::vector<std::variant<tkern::DecoderWeights, tkern::DeltaNetWeights>> layers;
  std::vector<ConstBuffer> memory;
};

/// The tensors' bytes must outlive the result. Throws if one is missing, misshapen or would go unused.
ModelWeights load_weights(Device& device, const ModelConfig& config, const StoredTensors& tensors);

}  // namespace engine
