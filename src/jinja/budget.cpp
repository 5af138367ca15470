#include "jinja/budget.h"

namespace lockstep::jinja {
namespace {

thread_local Budget* current_budget = nullptr;

}  // namespace

Budget::Budget(const Limits& limits) : limits_(limits) { current_budget = this; }

Budget::~Budget() { current_budget = nullptr; }

void Budget::spend(std::uint64_t steps) {
  Budget& budget = *current_budget;
  budget.steps_ += steps;
  if (budget.steps_ > budget.limits_.steps) {
    fail(ErrorKind::limit_exceeded, "rendering takes more than {} steps", budget.limits_.steps);
  }
}

void Budget::check_text_size(std::size_t bytes) {
  const std::size_t limit = current_budget->limits_.text_bytes;
  if (bytes > limit) {
    fail(ErrorKind::limit_exceeded, "a text of {} bytes is past the limit of {}", bytes, limit);
  }
}

MemoryCharge::~MemoryCharge() {
  if (bytes_ > 0) current_budget->memory_bytes_ -= bytes_;
}

void MemoryCharge::add(std::size_t bytes) {
  Budget& budget = *current_budget;
  if (bytes > budget.limits_.memory_bytes - budget.memory_bytes_) {
    fail(ErrorKind::limit_exceeded, "rendering needs more than {} bytes of memory",
         budget.limits_.memory_bytes);
  }
  budget.memory_bytes_ += bytes;
  bytes_ += bytes;
  Budget::spend_on_bytes(bytes);
}

Nesting::Nesting() {
  Budget::spend();
  if (current_budget->depth_ == kMaxEvaluationDepth) {
    fail(ErrorKind::limit_exceeded, "evaluation nests deeper than {} levels", kMaxEvaluationDepth);
  }
  ++current_budget->depth_;
}

Nesting::~Nesting() { --current_budget->depth_; }

}  // namespace lockstep::jinja
