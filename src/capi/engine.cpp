#include "capi/engine_options.h"
#include "capi/fields.h"
#include "capi/objects.h"
#include "protocol/report_json.h"
#include "sampling/param_table.h"
#include "tokenizer/tokenizer.h"

using namespace lockstep;
using namespace lockstep::capi;

namespace {

BenchTest read_bench_test(const Json& object) {
  BenchTest test;
  Fields::read(object, "a test", [&](Fields& field) {
    field("prompt_tokens", test.prompt_tokens);
    field("steps", test.steps);
    field("rows", test.rows);
    field("parallel", test.parallel);
    field("depth", test.depth);
    field("shared_prompt", test.shared_prompt);
    field("rewind", test.rewind);
  });
  return test;
}

}  // namespace

lockstep_engine* lockstep_engine_load(const char* options, lockstep_progress_fn progress,
                                      void* user) {
  return construct<lockstep_engine>(
      [&] { return make<lockstep_engine>(read_engine_options(options, progress, user)); });
}

void lockstep_engine_free(lockstep_engine* engine) { destroy(engine); }

lockstep_status lockstep_engine_info(lockstep_engine* engine, char** json) {
  return give_json(json, [&] {
    const auto loaded = find(engine);
    Json info = protocol::info_json(loaded->value.info());
    info["options"] = engine_options_json(loaded->value.options());
    return info;
  });
}

lockstep_status lockstep_engine_status(lockstep_engine* engine, char** json) {
  return give_json(json, [&] {
    const Status status = find(engine)->value.status();
    return Json{{"running", status.running},
                {"waiting", status.waiting},
                {"state_bytes", status.state_bytes},
                {"cache_entries", status.cache_entries},
                {"steps", status.steps},
                {"evaluated_tokens", status.evaluated_tokens},
                {"prompt_tokens", status.prompt_tokens},
                {"cached_tokens", status.cached_tokens},
                {"generated_tokens", status.generated_tokens},
                {"drafted_tokens", status.drafted_tokens},
                {"accepted_tokens", status.accepted_tokens},
                {"evictions", status.evictions},
                {"pauses", status.pauses},
                {"disk_loads", status.disk_loads},
                {"media_encodes", status.media_encodes}};
  });
}

lockstep_status lockstep_engine_pin(lockstep_engine* engine, const char* request, char** json) {
  return give_json(json, [&] {
    const auto loaded = find(engine);
    const auto [prompt, params] = Request::from_json(required(request, "request"));
    const PinnedRequest pinned = loaded->value.pin(prompt, params);
    return Json{{"prompt", loaded->value.tokenizer().implementation().decode(pinned.prompt)},
                {"tokens", pinned.prompt},
                {"params", sampling::params_to_json(pinned.params, sampling::Fields::all)},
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

lockstep_status lockstep_engine_bench(lockstep_engine* engine, const char* options,
                                      lockstep_progress_fn progress, void* user, char** json) {
  return give_json(json, [&] {
    const auto loaded = find(engine);
    std::vector<BenchTest> tests;
    BenchOptions bench;
    read_options(options, [&](Fields& field) {
      std::vector<Json> listed;
      field("tests", listed);
      field("repeats", bench.repeats);
      field("seed", bench.seed);
      for (const Json& test : listed) tests.push_back(read_bench_test(test));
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
