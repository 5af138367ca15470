#include "cli/llama_server_compat.h"

#include <cstdint>

#include "cli/flags.h"

namespace lockstep::cli {
namespace {

constexpr std::string_view kChatMl =
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// llama-server takes -1 for some counts, to choose by itself or to have no limit.
void accept_minus_one(Flag& flag, Apply instead) {
  flag.apply = [usual = flag.apply, instead = std::move(instead)](const std::string& value) {
    (value == "-1" ? instead : usual)(value);
  };
}

}  // namespace

Flags with_llama_server_flags(Flags flags, EngineOptions& engine, std::string& reasoning_effort) {
  for (Flag& flag : flags) {
    if (flag.option == "model") flag.names += ",-hf,--hf-repo";
    if (flag.option == "threads") accept_minus_one(flag, assign(engine.threads, 0));
    if (flag.option == "parallel") accept_minus_one(flag, assign(engine.parallel, 0));
    if (flag.option == "cache_bytes") accept_minus_one(flag, assign(engine.cache_bytes, SIZE_MAX));
  }
  const Apply set_template = [&engine](const std::string& source) {
    const bool is_name = source.find('{') == std::string::npos;
    if (is_name && source != "chatml")
      fail(ErrorKind::invalid_argument, "only chatml is built in; give Jinja source");
    engine.chat_template = is_name ? kChatMl : source;
  };
  const Apply nothing = [](const std::string&) {};
  const Flags own = {
      {"--chat-template", "JINJA", "As --chat-template-file, but the source itself, or chatml",
       set_template},
      {"--reasoning-effort", "LEVEL", "The template's variable reasoning_effort",
       store(reasoning_effort)},
      {"--jinja,--metrics,--slots,--webui,--ui,-cb,--cont-batching,-kvu,--kv-unified", "",
       "Always so", nothing},
      {"--mlock,--mmap,--no-mmap,--warmup,--no-warmup,--swa-full", "", "Have no effect", nothing},
      {"-nkvo,--no-kv-offload,-no-kvu,--no-kv-unified,--log-disable", "", "Have no effect",
       nothing},
      {"--prio,--poll,-dt,--defrag-thold,-sps,--slot-prompt-similarity,-ngld,--gpu-layers-draft",
       "N", "Have no effect", nothing},
      {"-ub,--ubatch-size,-tb,--threads-batch,--threads-http,--cache-reuse", "N",
       "Have no effect; see -b and -t", nothing},
      {"-fa,--flash-attn", "[MODE]", "Has no effect", nothing},
  };
  return flags + in_group("For llama-server's command lines", own);
}

void apply_reasoning_effort(const std::string& effort, ChatOptions& chat) {
  if (effort.empty() || effort == "default") return;
  std::string& text = chat.chat_template_kwargs;
  Json variables = text.empty() ? Json::object() : parse_json(text, "--chat-template-kwargs");
  variables["reasoning_effort"] = effort;
  text = dump_json(variables);
  if (effort == "none") chat.enable_thinking = false;
}

}  // namespace lockstep::cli
