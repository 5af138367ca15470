// The functions of an engine, and those of model files.

#include "capi/objects.h"
#include "protocol/reports.h"
#include "tokenizer/tokenizer.h"

using namespace lockstep;
using namespace lockstep::capi;

namespace {

BenchTest read_bench_test(const JsonReader& fields) {
  BenchTest test;
  fields.object();
  fields["prompt_tokens"].read(test.prompt_tokens);
  fields["steps"].read(test.steps);
  fields["rows"].read(test.rows);
  fields["parallel"].read(test.parallel);
  fields["depth"].read(test.depth);
  fields["shared_prompt"].read(test.shared_prompt);
  fields["rewind"].read(test.rewind);
  fields.refuse_unread();
  return test;
}

}  // namespace

lockstep_engine* lockstep_engine_load(const char* options, lockstep_progress_fn progress,
                                      void* user) {
  return construct<lockstep_engine>([&] {
    return make<lockstep_engine>(
        options_argument(options, EngineOptions{.on_progress = progress_handler(progress, user)}));
  });
}

void lockstep_engine_free(lockstep_engine* engine) { destroy(engine); }

lockstep_status lockstep_engine_info(lockstep_engine* engine, char** json) {
  return give_json(json, [&] {
    const auto loaded = find(engine);
    Json info = protocol::info_json(loaded->value.info());
    info["options"] = options::to_json(loaded->value.options(), options::Fields::all);
    return info;
  });
}

lockstep_status lockstep_engine_status(lockstep_engine* engine, char** json) {
  return give_json(json, [&] { return protocol::status_json(find(engine)->value.status()); });
}

lockstep_status lockstep_engine_pin(lockstep_engine* engine, const char* request, char** json) {
  return give_json(json, [&] {
    const auto loaded = find(engine);
    const auto [prompt, params] = Request::from_json(required(request, "request"));
    const PinnedRequest pinned = loaded->value.pin(prompt, params);
    return Json{{"prompt", loaded->value.tokenizer().implementation().decode(pinned.prompt)},
                {"tokens", pinned.prompt},
                {"params", options::to_json(pinned.params, options::Fields::all)},
                {"template_time", pinned.template_time ? Json(*pinned.template_time) : Json()}};
  });
}

lockstep_status lockstep_engine_save_session(lockstep_engine* engine, const char* path,
                                             const lockstep_token* tokens, size_t count) {
  return guard([&] {
    find(engine)->value.save_session(required(path, "path"),
                                     array_argument(tokens, count, "tokens"));
  });
}

lockstep_status lockstep_engine_load_session(lockstep_engine* engine, const char* path,
                                             lockstep_token** tokens, size_t* count) {
  clear_outputs(tokens, count);
  return guard([&] {
    required(tokens, "tokens");
    required(count, "count");
    give(find(engine)->value.load_session(required(path, "path")), tokens, count);
  });
}

lockstep_status lockstep_engine_clear_cache(lockstep_engine* engine) {
  return guard([&] { find(engine)->value.clear_cache(); });
}

lockstep_status lockstep_engine_release_memory(lockstep_engine* engine, uint64_t* bytes) {
  return give_number(bytes, [&] { return find(engine)->value.release_memory(); });
}

lockstep_status lockstep_engine_bench(lockstep_engine* engine, const char* options,
                                      lockstep_progress_fn progress, void* user, char** json) {
  return give_json(json, [&] {
    const auto loaded = find(engine);
    std::vector<BenchTest> tests;
    BenchOptions bench;
    read_options(options, [&](const JsonReader& fields) {
      tests = fields["tests"].map(read_bench_test);
      fields["repeats"].read(bench.repeats);
      fields["seed"].read(bench.seed);
    });
    if (tests.empty()) tests = {{.prompt_tokens = 512}, {.steps = 128}};

    std::uint64_t done = 0;
    bool stopped = false;
    bench.on_result = [&](const BenchResult&) { ++done; };
    bench.should_stop = [&] {
      const CallbackScope scope;
      if (progress != nullptr && !stopped)
        stopped = progress(user, "bench", "", done, tests.size());
      return stopped;
    };
    const std::vector<BenchResult> results = loaded->value.bench(tests, bench);
    if (stopped) fail(ErrorKind::cancelled, "stopped on request");
    return protocol::bench_json(loaded->value, results);
  });
}

lockstep_status lockstep_engine_verify(lockstep_engine* engine, const char* result, char** json) {
  return give_json(json, [&] {
    return protocol::verdict_json(
        find(engine)->value.verify(Record::from_json(required(result, "result"))));
  });
}

lockstep_status lockstep_model_pull(const char* model, const char* options,
                                    lockstep_progress_fn progress, void* user, char** path) {
  return give_text(path, [&] {
    const auto pull =
        options_argument(options, PullOptions{.on_progress = progress_handler(progress, user)});
    return pull_model(required(model, "model"), pull).string();
  });
}

lockstep_status lockstep_model_list(char** json) {
  return give_json(json, [] { return protocol::models_json(cached_models()); });
}

lockstep_status lockstep_model_convert(const char* model, const char* destination,
                                       const char* options, lockstep_progress_fn progress,
                                       void* user) {
  return guard([&] {
    const auto convert =
        options_argument(options, ConvertOptions{.on_progress = progress_handler(progress, user)});
    convert_model(required(model, "model"), required(destination, "destination"), convert);
  });
}

int32_t lockstep_model_fit(const char* options, lockstep_progress_fn progress, void* user,
                           char** info) {
  clear_outputs(info);
  const lockstep_status verdict = guard([&] {
    const ModelInfo found = inspect_model(
        options_argument(options, EngineOptions{.on_progress = progress_handler(progress, user)}));
    if (info != nullptr) give(dump_json(protocol::info_json(found)), info);
    return found.memory.fits() ? LOCKSTEP_FIT_SUCCESS : LOCKSTEP_FIT_FAILURE;
  });
  return verdict < 0 ? LOCKSTEP_FIT_ERROR : verdict;
}
