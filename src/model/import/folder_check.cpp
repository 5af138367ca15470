#include "model/import/folder_check.h"

#include "base/error.h"

namespace lockstep::model {

void refuse_weight_changes(const std::filesystem::path& folder) {
  for (const char* name :
       {"adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"}) {
    if (!exists(folder / name)) continue;
    fail(ErrorKind::unsupported,
         "{} has a LoRA adapter ({}), which is not supported; merge it into the weights with "
         "PEFT's merge_and_unload(), or move its files away to run the model without it",
         folder.string(), name);
  }
  if (exists(folder / "hadamard_packing.json")) {
    fail(ErrorKind::unsupported,
         "{} has weights that hadamard_packing.json rotates, which is not supported",
         folder.string());
  }
}

void refuse_foreign_settings(const Config& config) {
  for (const char* key :
       {"quantization_config", "quantization", "compression_config", "attn_logit_softcapping",
        "final_logit_softcapping", "clip_qkv", "attention_multiplier", "attention_chunk_size",
        "no_rope_layers", "no_rope_layer_interval", "scale_depth", "dim_model_base"}) {
    config.allow_only(key, {});
  }
  for (const char* key : {"logit_scale", "logits_scaling", "embedding_multiplier", "scale_emb",
                          "residual_multiplier", "rotary_pct", "rope_pct"}) {
    config.allow_only(key, {"1", "1.0"});
  }
  for (const char* key : {"alibi", "use_alibi", "parallel_attn", "use_parallel_residual"}) {
    config.allow_only(key, {"false"});
  }
  // Such a model needs trust_remote_code, and often attends in both directions.
  const Config classes = config.child("auto_map");
  for (const std::string& name : classes.keys()) {
    if (name.starts_with("AutoModel")) {
      classes.reject(name, "a model without code of its own", ErrorKind::unsupported);
    }
  }
}

}  // namespace lockstep::model
