#include "lockstep/model_files.h"

#include "capi/boundary.h"
#include "capi/callbacks.h"
#include "capi/engine_options.h"
#include "capi/fields.h"
#include "protocol/report_json.h"

using namespace lockstep;
using namespace lockstep::capi;

lockstep_status lockstep_model_pull(const char* model, const char* options,
                                    lockstep_progress_fn progress, void* user, char** path) {
  return give_text(path, [&] {
    PullOptions pull{.on_progress = progress_handler(progress, user)};
    read_options(options, [&](Fields& field) { field("update", pull.update); });
    return pull_model(required(model, "model"), pull).string();
  });
}

lockstep_status lockstep_model_list(char** json) {
  return give_json(json, [] {
    Json list = Json::array();
    for (const CachedModel& model : cached_models()) {
      list.push_back({{"name", model.name}, {"path", model.path.string()}, {"bytes", model.bytes}});
    }
    return list;
  });
}

lockstep_status lockstep_model_convert(const char* model, const char* destination,
                                       const char* options, lockstep_progress_fn progress,
                                       void* user) {
  return guard([&] {
    ConvertOptions convert{.on_progress = progress_handler(progress, user)};
    read_options(options, [&](Fields& field) {
      field("quant", convert.quant);
      field("threads", convert.threads);
      field("force", convert.force);
    });
    convert_model(required(model, "model"), required(destination, "destination"), convert);
  });
}

int32_t lockstep_model_fit(const char* options, lockstep_progress_fn progress, void* user,
                           char** info) {
  clear_outputs(info);
  const lockstep_status verdict = guard([&] {
    const ModelInfo found = inspect_model(read_engine_options(options, progress, user));
    if (info != nullptr) give(dump_json(protocol::info_json(found)), info);
    return found.memory.fits() ? LOCKSTEP_FIT_SUCCESS : LOCKSTEP_FIT_FAILURE;
  });
  return verdict < 0 ? LOCKSTEP_FIT_ERROR : verdict;
}
