#include "server/metrics.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep::server {
namespace {

double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace

void Exposition::declare(std::string_view name, std::string_view type, std::string_view help) {
  name_ = name;
  text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
}

void Exposition::sample(std::string_view suffix, double value) {
  text_ += fmt::format("{}{} {}\n", name_, suffix, value);
}

void Exposition::add(std::string_view name, double value, std::string_view help) {
  declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
  sample("", value);
}

void Metrics::Histogram::add(double seconds) {
  for (std::size_t i = 0; i < kBounds.size(); ++i) at_most_[i] += seconds <= kBounds[i] ? 1 : 0;
  ++count_;
  sum_ += seconds;
}

void Metrics::Histogram::write(Exposition& out, std::string_view name,
                               std::string_view help) const {
  out.declare(name, "histogram", help);
  for (std::size_t i = 0; i < kBounds.size(); ++i) {
    out.sample(fmt::format("_bucket{{le=\"{}\"}}", kBounds[i]), at_most_[i]);
  }
  out.sample("_bucket{le=\"+Inf\"}", count_);
  out.sample("_sum", sum_);
  out.sample("_count", count_);
}

void Metrics::count_response(std::string_view route, int status) {
  if (total_ != nullptr) total_->count_response(route, status);
  const std::lock_guard lock(mutex_);
  ++responses_[{route, status}];
}

void Metrics::count_choice(const Completion& completion) {
  if (total_ != nullptr) total_->count_choice(completion);
  const Timings& timings = completion.timings;
  const std::lock_guard lock(mutex_);
  queue_wait_.add(timings.queue_ms / 1000);
  first_token_.add((timings.queue_ms + timings.prompt_ms) / 1000);
  duration_.add((timings.queue_ms + timings.prompt_ms + timings.predicted_ms) / 1000);
  if (timings.predicted_n > 1) {
    per_token_.add(timings.predicted_ms / 1000 / (timings.predicted_n - 1));
  }
  prompt_seconds_ += timings.prompt_ms / 1000;
  predicted_seconds_ += timings.predicted_ms / 1000;
  prompt_tokens_ += timings.prompt_n;
  cached_tokens_ += timings.cache_n;
  predicted_tokens_ += timings.predicted_n;
  drafted_ += completion.draft.drafted;
  accepted_ += completion.draft.accepted;
  draft_rounds_ += completion.draft.rounds;
  longest_sequence_ =
      std::max(longest_sequence_, timings.cache_n + timings.prompt_n + timings.predicted_n);
}

void Metrics::count_embedded(std::uint64_t tokens) {
  if (total_ != nullptr) total_->count_embedded(tokens);
  const std::lock_guard lock(mutex_);
  embedded_tokens_ += tokens;
}

void Metrics::write(Exposition& out) const {
  const std::lock_guard lock(mutex_);
  out.add("llamacpp:prompt_tokens_total", prompt_tokens_, "Prompt tokens evaluated.");
  out.add("llamacpp:prompt_seconds_total", prompt_seconds_, "Time that choices spent on prompts.");
  out.add("llamacpp:prompt_tokens_seconds", share(prompt_tokens_, prompt_seconds_),
          "Prompt tokens a second for one choice, since the start.");
  out.add("llamacpp:tokens_predicted_total", predicted_tokens_, "Tokens generated.");
  out.add("llamacpp:tokens_predicted_seconds_total", predicted_seconds_,
          "Time that choices spent generating.");
  out.add("llamacpp:predicted_tokens_seconds", share(predicted_tokens_, predicted_seconds_),
          "Generated tokens a second for one choice, since the start.");
  out.add("llamacpp:n_tokens_max", longest_sequence_, "The longest prompt and answer so far.");
  out.add("llamacpp:spec_decode_num_draft_tokens_total", drafted_, "Tokens drafted.");
  out.add("llamacpp:spec_decode_num_accepted_tokens_total", accepted_, "Drafted tokens accepted.");
  out.add("llamacpp:spec_decode_num_drafts_total", draft_rounds_, "Drafts checked.");
  out.add("lockstep:draft_acceptance_ratio", share(accepted_, drafted_),
          "Accepted over drafted tokens, since the start.");
  out.add("lockstep:cached_tokens_total", cached_tokens_, "Prompt tokens found in the cache.");
  out.add("lockstep:cache_hit_ratio", share(cached_tokens_, cached_tokens_ + prompt_tokens_),
          "Cached over all prompt tokens, since the start.");
  out.add("lockstep:embedded_tokens_total", embedded_tokens_, "Tokens embedded or reranked.");

  queue_wait_.write(out, "lockstep:queue_wait_seconds", "From a request to the start of its work.");
  first_token_.write(out, "lockstep:time_to_first_token_seconds",
                     "From a request to a choice's first token.");
  per_token_.write(out, "lockstep:time_per_token_seconds",
                   "The mean time between a choice's tokens.");
  duration_.write(out, "lockstep:request_duration_seconds",
                  "From a request to a choice's last token.");

  out.declare("lockstep:responses_total", "counter",
              "Responses by route and status. 499 is a request that was stopped.");
  for (const auto& [key, count] : responses_) {
    out.sample(fmt::format(R"({{route="{}",status="{}"}})", key.first, key.second), count);
  }
}

}  // namespace lockstep::server
