// llama.cpp's converter can write a model's draft head to a file of its own. That has the keys of
// the whole, the last block, and copies of the embedding and the output head.

#include <algorithm>

#include "base/error.h"
#include "model/import/bounds.h"
#include "model/import/reader.h"
#include "model/model_file.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kHeadCountKey = "nextn_predict_layers";

int layers_before_head(const Reader& model) {
  const int blocks = model.count("block_count", kMaxLayers);
  return model.has_key(kHeadCountKey) ? blocks - model.integer(kHeadCountKey, 0, blocks - 1)
                                      : blocks;
}

}  // namespace

bool is_lone_draft_head(const ModelFile& checkpoint) {
  const auto has = [&](std::string_view part) {
    return std::ranges::any_of(checkpoint.tensors, [&](const Tensor& tensor) {
      return tensor.name.find(part) != std::string::npos;
    });
  };
  return has(".nextn.eh_proj.") && !has("blk.0.");
}

void attach_draft_head(const ModelFile& head, ModelFile& model) {
  const auto kind_of = [](const Reader& reader) {
    return fmt::format("{} with {} layers", reader.architecture(), layers_before_head(reader));
  };
  const Reader reader(model);
  if (kind_of(Reader(head)) != kind_of(reader)) {
    fail(ErrorKind::invalid_argument, "the prediction head in {} is for {}, and the model is {}",
         head.metadata.source(), kind_of(Reader(head)), kind_of(reader));
  }
  const int layers = layers_before_head(reader);
  const auto in_head = [block = fmt::format("blk.{}.", layers)](const Tensor& tensor) {
    return tensor.name.starts_with(block);
  };
  std::erase_if(model.tensors, in_head);
  std::ranges::copy_if(head.tensors, std::back_inserter(model.tensors), in_head);
  const std::string prefix = reader.architecture() + ".";
  model.metadata.set(prefix + "block_count", static_cast<std::uint32_t>(layers + 1));
  model.metadata.set(prefix + std::string(kHeadCountKey), std::uint32_t{1});
}

}  // namespace lockstep::model
