#include "model/import/importer.h"

#include <algorithm>
#include <map>
#include <string>

#include "base/error.h"
#include "formats/safetensors.h"
#include "formats/torch_checkpoint.h"
#include "model/import/layout.h"
#include "model/import/weights.h"

namespace lockstep::model {
namespace {

/// transformers' task classes keep the model under its type's name, or under one of the others.
std::string without_wrappers(std::string_view name, const std::string& model_type) {
  if (name.starts_with(model_type + ".")) name.remove_prefix(model_type.size() + 1);
  for (const std::string_view wrapper : {"thinker.", "model.", "language_model.", "text_model.",
                                         "model.", "transformer.", "roberta."}) {
    if (name.starts_with(wrapper)) name.remove_prefix(wrapper.size());
  }
  return std::string(name);
}

bool starts_with_any(std::string_view name, std::span<const std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view one) { return name.starts_with(one); });
}

}  // namespace

struct Importer::State {
  std::string folder;
  Config config;
  std::string architecture;
  std::map<std::string, Tensor> sources;
  ModelFile file;
  std::string why_no_weights;  // empty if the folder has them

  void require_weights() const {
    if (!why_no_weights.empty()) fail(ErrorKind::not_found, "{}", why_no_weights);
  }
};

Importer::Importer(const std::filesystem::path& folder, Config config,
                   std::string_view architecture, TorchCheckpoints checkpoints)
    : state_(std::make_shared<State>(
          State{folder.string(), std::move(config), std::string(architecture), {}, {}, {}})) {
  formats::Safetensors weights;
  try {
    weights = read_folder_weights(folder, state_->config);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
    const std::filesystem::path checkpoint = folder / formats::kTorchCheckpointFile;
    if (checkpoints == TorchCheckpoints::read && exists(checkpoint)) {
      weights = formats::read_torch_checkpoint(checkpoint);
    } else {
      state_->why_no_weights = error.what();
    }
  }
  const std::string model_type = state_->config.text("model_type");
  for (const Tensor& tensor : weights.tensors) {
    const auto [entry, is_new] =
        state_->sources.emplace(without_wrappers(tensor.name, model_type), tensor);
    if (!is_new) {
      fail(ErrorKind::invalid_file, "{}: the tensors {} and {} stand for the same weights",
           state_->folder, entry->second.name, tensor.name);
    }
  }
  ignore("rotary_emb.inv_freq");  // a table that older versions of transformers saved
  state_->file.files = std::move(weights.files);
  state_->file.metadata = formats::Metadata(state_->folder);
  state_->file.metadata.set("general.architecture", architecture);
}

Config& Importer::config() const { return state_->config; }

formats::Metadata& Importer::metadata() const { return state_->file.metadata; }

Importer Importer::layer(int index, std::string from) const {
  return within(std::move(from), "blk." + std::to_string(index) + ".");
}

Importer Importer::within(std::string from, std::string to) const {
  Importer result = *this;
  result.from_ = std::move(from);
  result.to_ = std::move(to);
  return result;
}

Importer Importer::under(std::string_view section) const {
  Importer result = *this;
  result.section_ = fmt::format("{}.", section);
  return result;
}

std::string Importer::full_key(std::string_view name) const {
  return fmt::format("{}.{}{}", state_->architecture, section_, name);
}

void Importer::set_count(std::string_view key, int value) const {
  state_->file.metadata.set(full_key(key), static_cast<std::uint32_t>(value));
}

void Importer::set_number(std::string_view key, double value) const {
  state_->file.metadata.set(full_key(key), static_cast<float>(value));
}

void Importer::set_flag(std::string_view key, bool value) const {
  state_->file.metadata.set(full_key(key), value);
}

void Importer::set_text(std::string_view key, std::string_view value) const {
  state_->file.metadata.set(full_key(key), value);
}

void Importer::set_counts(std::string_view key, const std::vector<std::int32_t>& values) const {
  state_->file.metadata.set_array(full_key(key), values);
}

void Importer::set_flags(std::string_view key, const std::vector<bool>& values) const {
  state_->file.metadata.set_array(full_key(key), values);
}

void Importer::set_texts(std::string_view key, const std::vector<std::string>& values) const {
  state_->file.metadata.set_array(full_key(key), values);
}

bool Importer::has_key(std::string_view key) const {
  return state_->file.metadata.contains(full_key(key));
}

bool Importer::has(std::string_view name) const {
  state_->require_weights();
  return state_->sources.contains(from_ + std::string(name));
}

Tensor Importer::take(std::string_view name) const {
  state_->require_weights();
  auto entry = state_->sources.extract(from_ + std::string(name));
  if (!entry) {
    fail(ErrorKind::invalid_file, "{}: the tensor {}{} is missing", state_->folder, from_, name);
  }
  return std::move(entry.mapped());
}

Tensor Importer::take(std::string_view name, const std::vector<std::size_t>& shape) const {
  return with_shape(take(name), shape, state_->folder);
}

void Importer::put(std::string_view name, Tensor tensor) const {
  tensor.name = to_ + std::string(name);
  state_->file.tensors.push_back(std::move(tensor));
}

void Importer::rename(std::string_view from, std::string_view to, Bias bias) const {
  put(std::string(to) + ".weight", take(std::string(from) + ".weight"));
  if (bias == Bias::present) put(std::string(to) + ".bias", take(std::string(from) + ".bias"));
}

void Importer::rename_as_saved(std::string_view from, std::string_view to) const {
  rename(from, to, bias_if(has(std::string(from) + ".bias")));
}

void Importer::add_sources(const std::filesystem::path& folder, const std::string& prefix) const {
  const formats::Safetensors weights = formats::read_safetensors(folder);
  for (const Tensor& tensor : weights.tensors) {
    const std::string name = prefix.empty()
                                 ? without_wrappers(tensor.name, state_->config.text("model_type"))
                                 : prefix + tensor.name;
    if (state_->sources.emplace(name, tensor).second) continue;
    fail(ErrorKind::invalid_file, "{} has two tensors named {}{}", state_->folder, prefix,
         tensor.name);
  }
  state_->file.files.insert(state_->file.files.end(), weights.files.begin(), weights.files.end());
}

void Importer::ignore(std::string_view part) const {
  std::erase_if(state_->sources,
                [&](const auto& entry) { return entry.first.find(part) != std::string::npos; });
}

void Importer::keep_only(std::span<const std::string_view> prefixes) const {
  std::erase_if(state_->sources,
                [&](const auto& entry) { return !starts_with_any(entry.first, prefixes); });
}

bool Importer::has_any(std::span<const std::string_view> prefixes) const {
  state_->require_weights();
  return std::ranges::any_of(
      state_->sources, [&](const auto& entry) { return starts_with_any(entry.first, prefixes); });
}

void Importer::add_one_to_norms(std::string_view except) const {
  for (Tensor& tensor : state_->file.tensors) {
    const bool exempt = !except.empty() && tensor.name.ends_with(except);
    if (tensor.name.ends_with("norm.weight") && !exempt) {
      tensor = map_values(tensor, [](float offset) { return offset + 1; });
    }
  }
}

ModelFile Importer::finish() const {
  state_->require_weights();
  if (!state_->sources.empty()) {
    fail(ErrorKind::unsupported, "{}: the tensor {} is no part of this {} model as configured",
         state_->folder, state_->sources.begin()->second.name, state_->architecture);
  }
  return std::move(state_->file);
}

}  // namespace lockstep::model
