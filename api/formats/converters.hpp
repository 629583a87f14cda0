#pragma once

// The converters, one for each foreign format. They use only ckptdb's public API, hold a bounded
// amount of a checkpoint in memory, and treat every source file as untrusted.

#include "common/converter.hpp"

namespace ckptdb::formats {

namespace dcp {
/// A folder of torch.distributed.checkpoint. Import only.
extern const Converter kConverter;
}  // namespace dcp
namespace deepspeed {
/// What a DeepSpeed engine saves, at any stage of ZeRO. Import only.
extern const Converter kConverter;
}  // namespace deepspeed
namespace gguf {
/// llama.cpp's files, with their quantized blocks and metadata as they are.
extern const Converter kConverter;
}  // namespace gguf
namespace huggingface {
/// A model folder: safetensors weights, and small files that become attachments.
extern const Converter kConverter;
}  // namespace huggingface
namespace npz {
/// NumPy's archives of arrays, and its single arrays.
extern const Converter kConverter;
}  // namespace npz
namespace orbax {
/// A pytree, or a step of several items, that Orbax has saved. Import only.
extern const Converter kConverter;
/// In the name of a folder that Orbax is still writing.
inline constexpr std::string_view kUnfinishedMark = ".orbax-checkpoint-tmp";
}  // namespace orbax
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
/// What torch.save writes, TorchScript's archives, and zip files that hold such files.
extern const Converter kConverter;
}  // namespace torch
namespace torchsharp {
/// TorchSharp's state dicts, single tensors and optimizers.
extern const Converter kConverter;
}  // namespace torchsharp

}  // namespace ckptdb::formats
