#pragma once

// The converters, one for each foreign format. They use only ckptdb's public API, hold a bounded
// amount of a checkpoint in memory, and treat every source file as untrusted.

#include "common/converter.hpp"

namespace ckptdb::formats {

namespace huggingface {
/// A model folder: safetensors weights, and small files that become attachments.
extern const Converter kConverter;
}  // namespace huggingface
namespace ort {
/// ONNX Runtime's training checkpoints.
extern const Converter kConverter;
}  // namespace ort
namespace paddle {
/// What PaddlePaddle's jit.save and save write.
extern const Converter kConverter;
}  // namespace paddle
namespace safetensors {
/// One file, or a set of shards with its index.
extern const Converter kConverter;
}  // namespace safetensors
namespace tensorflow {
/// TensorFlow's bundles, alone or in a checkpoint folder or SavedModel.
extern const Converter kConverter;
}  // namespace tensorflow
namespace torch {
/// What torch.save writes, in its zip and its legacy form. Import only.
extern const Converter kConverter;
}  // namespace torch
namespace torchsharp {
/// TorchSharp's state dicts, single tensors and optimizers.
extern const Converter kConverter;
}  // namespace torchsharp

}  // namespace ckptdb::formats
