#pragma once

#include <string>

#include "runners/backend/source.h"

namespace lockstep::runners {

/// Qwen3's rerankers are published as language models that answer "yes" or "no". This gives one
/// what a GGUF reranker has: those two rows as its scoring head, rank pooling, and its prompt as
/// the template `rerank`. Any other model is left as it is.
void complete_reranker(Source& source, const tokenizer::Tokenizer& tokenizer);

/// The template that joins a query and a document; empty if special tokens do.
std::string rerank_template(const Source& source, const tokenizer::Tokenizer& tokenizer);

}  // namespace lockstep::runners
