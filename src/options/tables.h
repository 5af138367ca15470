// The table of each struct of options, and the few rules that go beyond single rows.
//
//   request.cpp   Params and ChatOptions
//   load.cpp      EngineOptions, and the options of embedders and of model files
//   service.cpp   ServiceOptions, RegistryOptions and HttpOptions

#pragma once

#include "lockstep/embedding.h"
#include "lockstep/options.h"
#include "lockstep/request.h"
#include "options/service.h"
#include "options/table.h"

namespace lockstep::formats {
class Metadata;
}

namespace lockstep::options {

template <class Struct>
const Table<Struct>& table();
// clang-format off
template <> const Table<Params>& table();
template <> const Table<ChatOptions>& table();
template <> const Table<EngineOptions>& table();
template <> const Table<EmbedderOptions>& table();
template <> const Table<EmbedOptions>& table();
template <> const Table<RerankOptions>& table();
template <> const Table<ConvertOptions>& table();
template <> const Table<PullOptions>& table();
template <> const Table<ServiceOptions>& table();
template <> const Table<RegistryOptions>& table();
template <> const Table<HttpOptions>& table();
// clang-format on

template <class Struct>
Json to_json(const Struct& object, Fields fields) {
  return table<Struct>().write(object, fields);
}

template <class Struct>
void check_ranges(const Struct& object) {
  table<Struct>().check(object);
}

// Requests.

/// Reads the parameters among a request's fields, and leaves the others unread. It checks each
/// value alone. Params::validate() checks them together, once the defaults have been filled in.
Params read_params(const JsonReader& request);
/// Reads the value of the parameter `lora`.
std::vector<LoraScale> read_lora(const JsonReader& list);
/// The `general.sampling.*` keys of a model. A bad value is logged and left unset.
Params params_from_metadata(const formats::Metadata& metadata);

bool asks_for_random_seed(const Params& params);
/// Draws a seed, if the parameters ask for a random one.
void pin_seed(Params& params);

// What a result records of how its model was loaded.

/// The load options that have Effect::tokens.
Table<EngineOptions> recorded_options();
/// Their values, without the release and the digests.
ModelSettings settings_of(const EngineOptions& options);
/// The reverse. Every other option has its default.
EngineOptions options_of(const ModelSettings& settings);

}  // namespace lockstep::options
