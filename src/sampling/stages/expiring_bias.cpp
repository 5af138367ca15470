#include "sampling/stages/expiring_bias.h"

#include <algorithm>

#include "sampling/stages/bias_script.h"

namespace lockstep::sampling {

struct ExpiringBias::Program {
  struct Step {
    Token token;
    float bias;
    std::size_t end;  // of its piece in the phrase's text
  };

  struct Phrase {
    const BiasScript::Entry* entry;
    std::string text;  // the pieces joined
    std::vector<Step> steps;
  };

  struct ToggleWord {
    const BiasScript::Entry* entry;
    std::string_view word;
  };

  Program(BiasScript parsed, const tokenizer::Tokenizer& tokenizer) : script(std::move(parsed)) {
    holds.resize(script.phases.size());
    for (const BiasScript::Entry& entry : script.entries) {
      std::int64_t hold = 0;
      for (const std::string& phrase : entry.phrases) {
        if (entry.offsets.empty()) {
          hold = std::max(
              hold, add_phrase(entry, tokenizer.encode(phrase, {.add_special = false}), tokenizer));
        } else {
          toggle_words.push_back({&entry, phrase});
        }
      }
      if (entry.duration == BiasScript::kUnlimited) continue;
      for (std::size_t phase = entry.first_phase; phase < holds.size() && entry.joins(phase);
           ++phase) {
        holds[phase] = std::max(holds[phase], hold);
      }
    }
  }

  // Returns the hold that the phrase asks for.
  std::int64_t add_phrase(const BiasScript::Entry& entry, std::span<const Token> tokens,
                          const tokenizer::Tokenizer& tokenizer) {
    Phrase& phrase = phrases.emplace_back(Phrase{&entry});
    std::int64_t hold = 0;
    for (std::size_t j = 0; j < tokens.size(); ++j) {
      float bias = entry.biases[std::min(j, entry.biases.size() - 1)];
      if (entry.ramp) {
        const double share = tokens.size() == 1
                                 ? 1
                                 : static_cast<double>(j) / static_cast<double>(tokens.size() - 1);
        bias = static_cast<float>(entry.biases[0] * (1 - share) + entry.biases[1] * share);
      }
      phrase.text += tokenizer.piece(tokens[j]);
      phrase.steps.push_back({tokens[j], bias, phrase.text.size()});
      if (j > 0 && bias > 0) hold = entry.duration + static_cast<std::int64_t>(j);
    }
    longest_phrase = std::max(longest_phrase, phrase.text.size());
    return hold;
  }

  BiasScript script;
  std::vector<Phrase> phrases;
  std::vector<ToggleWord> toggle_words;
  std::vector<std::int64_t> holds;  // for each phase, the tokens before it can end
  std::size_t longest_phrase = 0;
};

ExpiringBias::ExpiringBias(std::span<const std::string> script_lines,
                           const tokenizer::Tokenizer& tokenizer) {
  BiasScript script = parse_bias_script(script_lines);
  if (script.entries.empty()) return;
  program_ = std::make_shared<Program>(std::move(script), tokenizer);
  toggles_.resize(program_->toggle_words.size());
}

void ExpiringBias::add_biases(Candidates& candidates) const {
  if (!program_) return;
  for (const Program::Phrase& phrase : program_->phrases) {
    if (!phrase.entry->joins(phase_)) continue;
    const auto ends_with_step = [&](std::size_t j) {
      return text_.ends_with(std::string_view(phrase.text).substr(0, phrase.steps[j].end));
    };
    for (std::size_t j = 0; j < phrase.steps.size(); ++j) {
      if (count_ >= phrase.entry->duration + static_cast<std::int64_t>(j)) continue;
      if (j == 0 ? !ends_with_step(0) : ends_with_step(j - 1)) {
        candidates.add(phrase.steps[j].token, phrase.steps[j].bias);
      }
    }
  }
}

ChainSettings ExpiringBias::offset(const ChainSettings& base) const {
  if (!program_) return base;
  ChainOffsets offsets{};
  const auto add = [&](const BiasScript::Entry& entry) {
    if (!entry.joins(phase_) || count_ >= entry.duration) return;
    for (const auto& [field, delta] : entry.offsets) offsets[field] += delta;
  };
  for (const BiasScript::Entry& entry : program_->script.entries) {
    if (entry.phrases.empty()) add(entry);
  }
  for (std::size_t i = 0; i < toggles_.size(); ++i) {
    if (toggles_[i].on) add(*program_->toggle_words[i].entry);
  }
  return with_offsets(base, offsets);
}

bool ExpiringBias::may_offset(std::string_view name) const {
  if (!program_) return false;
  const auto field = find_chain_field(name);
  for (const BiasScript::Entry& entry : program_->script.entries) {
    for (const BiasScript::Offset& offset : entry.offsets) {
      if (offset.field == field) return true;
    }
  }
  return false;
}

void ExpiringBias::accept(std::string_view piece) {
  if (!program_) return;
  text_ += piece;
  ++count_;
  std::size_t needed = text_end() - std::min(text_.size(), program_->longest_phrase);
  needed = std::min(needed, follow_phases());
  needed = std::min(needed, follow_toggles());
  text_.erase(0, needed - text_start_);
  text_start_ = needed;
}

bool ExpiringBias::find(std::string_view word, std::size_t& from) const {
  const std::size_t found = text_.find(word, from - text_start_);
  if (found != std::string::npos) {
    from = text_start_ + found;
    return true;
  }
  from = std::max(from, text_end() - std::min(text_.size(), word.size() - 1));
  return false;
}

void ExpiringBias::open_phase(std::size_t phase, std::size_t word_end) {
  phase_ = phase;
  count_ = 0;
  exit_from_ = word_end + 1;
  jump_from_ = word_end + 1;
  std::fill(toggles_.begin(), toggles_.end(), Toggle{.from = word_end});
}

std::size_t ExpiringBias::follow_phases() {
  const std::vector<BiasScript::Phase>& phases = program_->script.phases;
  if (phase_ + 1 == phases.size()) return text_end();
  const std::size_t target = phases[phase_].jump_target;
  const std::string_view exit_word = phases[phase_].exit_word;
  const bool jumps = target != 0 && find(phases[target - 1].exit_word, jump_from_);
  const bool exits = find(exit_word, exit_from_);
  if (count_ < program_->holds[phase_] || (!jumps && !exits)) {
    return target == 0 ? exit_from_ : std::min(exit_from_, jump_from_);
  }
  if (jumps) {
    open_phase(target, jump_from_ + phases[target - 1].exit_word.size());
  } else {
    open_phase(phase_ + 1, exit_from_ + exit_word.size());
  }
  return exit_from_;
}

std::size_t ExpiringBias::follow_toggles() {
  std::size_t needed = text_end();
  for (std::size_t i = 0; i < toggles_.size(); ++i) {
    const auto& [entry, word] = program_->toggle_words[i];
    if (!entry->joins(phase_)) continue;
    Toggle& toggle = toggles_[i];
    for (; find(word, toggle.from); toggle.from += word.size()) toggle.on = !toggle.on;
    needed = std::min(needed, toggle.from);
  }
  return needed;
}

}  // namespace lockstep::sampling
