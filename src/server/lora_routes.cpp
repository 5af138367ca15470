#include "server/lora_routes.h"

#include "engine/adapters.h"
#include "options/option.h"
#include "options/tables.h"

namespace lockstep::server {
namespace {

/// Room for a client that sends back the list of 1,024 adapters with their paths.
constexpr std::size_t kMaxLoraBodyBytes = std::size_t{1} << 20;

std::vector<LoraScale> posted_lora_of(Tenant& tenant, const std::string& model) {
  const std::lock_guard lock(tenant.lora_mutex);
  const auto found = tenant.lora.find(model);
  return found != tenant.lora.end() ? found->second : std::vector<LoraScale>();
}

/// Neither route loads the model.
ModelPreview adapted_model(Call& call) {
  call.join_queue(Task::text);
  return call.service.registry.preview(call.model_name(), UnknownName::takes_default);
}

HttpResponse get_lora_adapters(Call& call) {
  const ModelPreview model = adapted_model(call);
  std::vector<LoraScale> scales = posted_lora_of(call.tenant, model.report.served_name());
  if (scales.empty()) scales = engine::default_scales(model.options);
  Json list = Json::array();
  for (const auto& [id, scale] : scales) {
    list.push_back(Json{{"id", id},
                        {"path", model.options.lora.at(id).path},
                        {"scale", options::float_json(scale)}});
  }
  return {.body = dump_json(list)};
}

HttpResponse post_lora_adapters(Call& call) {
  if (call.request.repeatable) {
    fail(ErrorKind::unsupported,
         "POST /lora-adapters would change the answers to other requests; give each its own lora");
  }
  if (call.request.body.size() > kMaxLoraBodyBytes) {
    fail(ErrorKind::limit_exceeded, "the list of adapters has {} bytes; the limit is {}",
         call.request.body.size(), kMaxLoraBodyBytes);
  }
  const JsonReader list = JsonReader::parse(call.request.body, "the request");
  if (!list->is_array()) list.reject("a list of {id, scale} objects");
  const ModelPreview model = adapted_model(call);
  std::vector<LoraScale> scales =
      engine::scale_of_each(options::read_lora(list), model.options.lora.size());
  if (!scales.empty()) {
    const std::lock_guard lock(call.tenant.lora_mutex);
    call.tenant.lora[model.report.served_name()] = std::move(scales);
  }
  return json_response(call, {{"success", true}});
}

constexpr Route kLoraRoutes[] = {
    {"GET", "/lora-adapters", Task::none, get_lora_adapters},
    {"POST", "/lora-adapters", Task::none, post_lora_adapters, Route::Setup::queue},
};

}  // namespace

std::span<const Route> lora_routes() { return kLoraRoutes; }

std::vector<LoraScale> posted_lora(const Call& call) {
  return posted_lora_of(call.tenant, call.model->name);
}

}  // namespace lockstep::server
