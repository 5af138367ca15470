// Mistral's tekken.json, which is all that some of its folders have for a tokenizer.
#pragma once

#include <filesystem>
#include <string_view>

#include "tokenizer/definition.h"

namespace lockstep::tokenizer {

/// Mistral writes prompts in code, and has no template. This one gives the conversations of its
/// format v7, without tools. llama.cpp's files have the name in place of a template.
constexpr std::string_view kTekkenTemplateName = "mistral-v7-tekken";
constexpr std::string_view kTekkenTemplate = R"({{- bos_token -}}
{%- if tools %}{{ raise_exception('this model has no chat template for tools') }}{% endif -%}
{%- for message in messages -%}
  {%- if message.role == 'system' %}[SYSTEM_PROMPT]{{ message.content }}[/SYSTEM_PROMPT]
  {%- elif message.role == 'user' %}[INST]{{ message.content }}[/INST]
  {%- elif message.role == 'assistant' %}{{ message.content }}{{ eos_token }}
  {%- else %}{{ raise_exception('this model has no chat template for tools') }}
  {%- endif -%}
{%- endfor -%})";

/// With kTekkenTemplate as its template if the file's format is v7.
Definition read_tekken(const std::filesystem::path& path);

}  // namespace lockstep::tokenizer
