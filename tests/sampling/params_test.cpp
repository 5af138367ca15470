// The parameter table, and all that comes from it.
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "formats/metadata.h"
#include "helpers.h"
#include "lockstep/log.h"
#include "options/tables.h"
#include "os/file.h"
#include "sampling/ban_queue.h"
#include "support/files.h"

namespace lockstep::sampling {
namespace {

// The output of a model that looks at the last token alone.
Tokens output_with(const std::string& fields) {
  const Params params = plain_params(fields);
  Rig rig(params, "abcdef");
  BanQueue bans(params);
  Tokens tokens;
  while (tokens.size() < 200) {
    const Row row = random_logits(tokens.empty() ? 0 : tokens.back(), kWords, 2);
    const Pick pick = rig.sampler.sample(row, rig.workspace, random_logits(99, kWords, 2));
    tokens.push_back(pick.token);
    const auto verdict = bans.accept(pick, vocabulary().piece(pick.token), rig.sampler);
    tokens.resize(tokens.size() - verdict.discarded);
  }
  return tokens;
}

TEST(Params, EachOfTheSamplersHasAnEffect) {
  const std::string penalty = R"("frequency_penalty":1)";
  const std::string dry = R"("dry_multiplier":1, "dry_allowed_length":1)";
  const std::string ban = R"("banned_regex":["[a-f].{3}"])";
  const std::string budget = R"("reasoning_budget_start_tag":"a", "reasoning_budget_end_tag":"b",
                                "reasoning_budget_tokens":2)";
  // A value, and the settings beside which it matters.
  const std::map<std::string_view, std::pair<std::string, std::string>> cases = {
      {"seed", {"2", ""}},
      {"choice_index", {"1", ""}},
      {"samplers", {R"("p")", R"("top_k":2)"}},
      {"temperature", {"0.5", ""}},
      {"dynatemp_range", {"0.9", ""}},
      {"dynatemp_exponent", {"5", R"("dynatemp_range":0.9)"}},
      {"top_k", {"3", ""}},
      {"top_p", {"0.7", ""}},
      {"min_p", {"0.3", ""}},
      {"typical_p", {"0.7", ""}},
      {"tfs_z", {"0.7", ""}},
      {"top_n_sigma", {"1", ""}},
      {"xtc_probability", {"0.5", ""}},
      {"xtc_threshold", {"0.05", R"("xtc_probability":1)"}},
      {"min_keep", {"5", R"("top_p":0.1)"}},
      {"mirostat", {"2", R"("mirostat_tau":2)"}},
      {"mirostat_tau", {"2", R"("mirostat":2)"}},
      {"mirostat_eta", {"1", R"("mirostat":2, "mirostat_tau":2)"}},
      {"adaptive_target", {"0.1", ""}},
      {"adaptive_decay", {"0", R"("adaptive_target":0.2)"}},
      {"adaptive_updt_w_cur", {"false", R"("adaptive_target":0.3, "top_k":4)"}},
      {"repeat_last_n", {"3", penalty}},
      {"repeat_penalty", {"2", ""}},
      {"repetition_penalty", {"2", ""}},
      {"frequency_penalty", {"1", ""}},
      {"presence_penalty", {"1", ""}},
      {"penalize_nl", {"false", penalty}},
      {"penalty_prompt", {"[]", penalty}},
      {"dry_multiplier", {"5", ""}},
      {"dry_base", {"20", R"("dry_multiplier":0.1, "dry_allowed_length":0)"}},
      {"dry_allowed_length", {"3", dry}},
      {"dry_penalty_last_n", {"4", dry}},
      {"dry_sequence_breakers", {R"(["a", "e"])", dry}},
      {"logit_bias", {"[[0,3]]", ""}},
      {"expiring_logit_bias", {R"x(["(9 : \"a\" : 9)"])x", ""}},
      {"cfg_scale", {"2", ""}},
      {"banned_strings", {R"(["A"])", ""}},
      {"banned_regex", {R"(["[ab]"])", ""}},
      {"banned_regex_case_insensitive", {R"(["[AB]"])", ""}},
      {"banbuffer_size", {"1", ban}},
      {"banned_n", {"-1", ban}},
      {"banned_bias", {"-0.1", ban}},
      {"rewind_count_max", {"1", ban}},
      {"reasoning_budget_tokens", {"0", budget}},
      {"reasoning_budget_start_tag", {R"("c")", budget}},
      {"reasoning_budget_end_tags", {R"(["c"])", budget}},
      {"reasoning_budget_message", {R"("z")", budget}},
  };
  for (const auto& [name, c] : cases) {
    const std::string field = "\"" + std::string(name) + "\":" + c.first;
    EXPECT_NE(output_with(c.second), output_with(c.second.empty() ? field : c.second + "," + field))
        << name;
  }
  const std::set<std::string_view> groups = {"Sampling", "Repetition", "Bias and guidance",
                                             "Banned strings", "Reasoning"};
  const std::set<std::string_view> the_engines = {"cfg_negative_prompt", "saturate_predict"};
  for (const options::Option& row : options::table<Params>()) {
    if (!groups.contains(row.group) || the_engines.contains(row.name)) continue;
    EXPECT_TRUE(cases.contains(row.name)) << row.name << " has no case";
  }
}

TEST(Params, ReadEverySpelling) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"temp":0.25, "top_k":7.0, "seed":null})", R"({"temperature":0.25,"top_k":7})"},
      {R"({"max_completion_tokens":1, "max_tokens":2})", R"({"n_predict":2})"},
      {R"({"max_tokens":2, "n_predict":3})", R"({"n_predict":3})"},
      {R"({"logprobs":3})", R"({"n_probs":3})"},
      {R"({"logprobs":true})", R"({"n_probs":20})"},
      {R"({"logprobs":true, "top_logprobs":2})", R"({"n_probs":2})"},
      {R"({"logprobs":true, "n_probs":1})", R"({"n_probs":1})"},
      {R"({"logprobs":false, "top_logprobs":null})", "{}"},
      {R"({"stop":"a"})", R"({"stop":["a"]})"},
      {R"({"samplers":"nSfw"})",
       R"({"samplers":["top_n_sigma","top_n_sigma","tfs_z","adaptive_p"]})"},
      {R"({"samplers":["Top-K", "minp", "nucleus", "typ"]})",
       R"({"samplers":["top_k","min_p","top_p","typ_p"]})"},
      {R"({"samplers":"dry;temp"})", R"({"samplers":["dry","temperature"]})"},
      {R"({"samplers":"top_k temp"})", R"({"samplers":["top_k","temperature"]})"},
      {R"({"logit_bias":{"5":-1, "hi":false}})", R"({"logit_bias":[[5,-1.0],["hi",false]]})"},
      {R"({"json_schema":{"b":1, "a":2}})", R"({"json_schema":{"b":1,"a":2}})"},
      {R"({"speculative":{"n_max":3}, "draft":"OFF"})", R"({"draft":"off","speculative.n_max":3})"},
      {R"({"prediction":{"content":[{"text":"a"}, {"text":"b"}]}})", R"({"prediction":"ab"})"},
  };
  for (const auto& [given, canonical] : cases) {
    EXPECT_EQ(Params::from_json(given).to_json(), canonical);
    EXPECT_EQ(Params::from_json(canonical).to_json(), canonical);
  }
  const std::string all = dump_json(options::to_json(Params(), options::Fields::all));
  EXPECT_EQ(dump_json(options::to_json(Params::from_json(all), options::Fields::all)), all);
}

TEST(Params, AnErrorGivesTheNameTheValueAndTheRange) {
  const std::pair<std::string, std::string_view> cases[] = {
      {R"("mirostat":3)", "mirostat is 3; expected an integer from 0 to 2"},
      {R"("penalty_last_n":-2)", "repeat_last_n is -2; expected a 32-bit integer of at least -1"},
      {R"("repeat_penalty":0)", "repeat_penalty is 0; expected a finite number above 0"},
      {R"("presence_penalty":1e39)", "presence_penalty is 1e+39; expected a finite number"},
      {R"("top_k":1.5)", "top_k is 1.5; expected a 32-bit integer"},
      {R"("top_k":4294967297)", "top_k is 4294967297"},
      {R"("temperature":"hot")", R"(temperature is "hot")"},
      {R"("ignore_eos":1)", "ignore_eos is 1; expected true or false"},
      {R"("dry_sequence_breakers":[])", "dry_sequence_breakers is a list of 0"},
      {R"("samplers":"kz")", R"(samplers has "kz")"},
      {R"("samplers":["top_q"])", R"(samplers has "top_q")"},
      {R"("logit_bias":[[1,true]])", "logit_bias is true"},
      {R"("top_logprobs":2)", "top_logprobs is given, but logprobs is not true"},
      {R"("draft":"fast")", "expected one of auto, off"},
      {R"("grammar":"root ::= \"a\"", "json_schema":{})", "grammar and json_schema"},
      {R"("grammar_lazy":true)", "grammar_triggers is empty"},
      {R"x("expiring_logit_bias":["", "(x)"])x", "line 2"},
  };
  for (const auto& c : cases) {
    EXPECT_TRUE(
        fails_with([&] { plain_params(c.first); }, ErrorKind::invalid_argument, {c.second}));
  }
  Params params;
  params.top_p = NAN;
  EXPECT_TRUE(
      fails_with([&] { params.validate(); }, ErrorKind::invalid_argument, {"top_p is nan"}));
}

TEST(Params, ARequestWinsOverTheModelWhichWinsOverTheDefaults) {
  std::string warnings;
  set_log_handler([&](LogLevel, std::string_view message) { warnings += message; });
  formats::Metadata metadata;
  metadata.set("general.sampling.temp", 0.6F);
  metadata.set("general.sampling.top_k", 20);
  metadata.set("general.sampling.sequence", "top_k;temperature");
  metadata.set("general.sampling.mirostat", 7);
  const Params layered = Params::from_json(R"({"top_k":40, "colour":1})")
                             .over(options::params_from_metadata(metadata));
  set_log_handler({});
  EXPECT_EQ(layered.to_json(),
            R"({"samplers":["top_k","temperature"],"temperature":0.6,"top_k":40})");
  EXPECT_NE(warnings.find("general.sampling.mirostat"), std::string::npos);
  EXPECT_NE(warnings.find("colour"), std::string::npos);

  const Params schema = Params::from_json(R"({"json_schema":{}})");
  EXPECT_EQ(Params::from_json(R"({"regex":"a"})").over(schema).to_json(), R"({"regex":"a"})");
}

Params from_flags(const std::vector<std::pair<std::string_view, std::string>>& uses) {
  Params params;
  const options::Flags flags = options::table<Params>().flags(
      params, [](const std::string& path) { return read_file(path, 1 << 20); });
  for (const auto& [name, value] : uses) {
    for (const options::Flag& flag : flags) {
      const auto names = words(flag.names, ",");
      if (std::count(names.begin(), names.end(), name) > 0) flag.apply(value);
    }
  }
  return params;
}

TEST(Params, FlagsSetWhatFieldsDo) {
  const testing::TempDir folder;
  const Params params = from_flags({
      {"--temp", "0.25"},
      {"--stop", R"(\n)"},
      {"-r", "x"},
      {"--no-penalize-nl", ""},
      {"--dry-sequence-breaker", ";"},
      {"--penalty-prompt", ""},
      {"--cfg-negative-prompt-file", folder.write("n", "one\r\ntwo\r\n").string()},
      {"-l", "7-inf"},
      {"-l", "a=b=2"},
      {"--banned-string-file",
       folder.write("b", "\xEF\xBB\xBF\" one\"\r\n\r\ntwo\rsay \"hi\"\r\"\"a\"\"\n6\" nail\n")
           .string()},
      {"--expiring-logit-bias-file",
       folder.write("s", "\xEF\xBB\xBF(temp ~ 1)\r\nend\r\n").string()},
  });
  const Params expected = Params::from_json(R"x({
      "temperature":0.25, "stop":["\n", "x"], "penalize_nl":false, "dry_sequence_breakers":[";"],
      "penalty_prompt":"", "cfg_negative_prompt":"one\ntwo",
      "logit_bias":[[7,false], ["a=b",2]], "banned_strings":[" one", "two", "say \"hi\"", "\"a\"", "6\" nail"],
      "expiring_logit_bias":["(temp ~ 1)", "end"]})x");
  EXPECT_EQ(params.to_json(), expected.to_json());
  EXPECT_TRUE(fails_with(
      [] {
        from_flags({{"--top-p", "0,5"}});
      },
      ErrorKind::invalid_argument, {"top_p", "0,5"}));
  EXPECT_TRUE(
      fails_with([] { Params().set("top_q", "1"); }, ErrorKind::invalid_argument, {"top_q"}));
}

TEST(Params, DescribeTheOrderInForce) {
  EXPECT_TRUE(
      Params().describe().ends_with("order: top_k -> top_p -> min_p -> temperature -> draw\n"));
  const std::string text =
      plain_params(R"("samplers":"ak", "top_k":3, "adaptive_target":0.5)").describe();
  EXPECT_NE(text.find("top_k = 3\n"), std::string::npos);
  EXPECT_TRUE(text.ends_with("order: top_k -> adaptive_p -> draw\n"));
}

}  // namespace
}  // namespace lockstep::sampling
