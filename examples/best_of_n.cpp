// Samples four continuations of one prompt, which is read once, and keeps the likeliest.
// Usage: example_best_of_n [MODEL]

#include <lockstep/lockstep.h>

#include <algorithm>
#include <iostream>
#include <vector>

namespace {

struct Candidate {
  lockstep::Branch branch;
  double logprob = 0;
  int length = 0;
  bool ended = false;

  double score() const { return logprob / length; }
};

/// Adds a token to each candidate that has not ended, in one pass of the model.
void extend(lockstep::Branches& branches, std::vector<Candidate>& candidates) {
  std::vector<lockstep::BranchToken> step;
  for (Candidate& candidate : candidates) {
    if (candidate.ended) continue;
    const lockstep::Token token = branches.sample(candidate.branch);
    candidate.logprob += branches.logprob(candidate.branch, token);
    ++candidate.length;
    candidate.ended = branches.is_end(token);
    if (!candidate.ended) step.push_back({candidate.branch, token});
  }
  branches.decode_each(step);
}

}  // namespace

int main(int argc, char** argv) try {
  lockstep::EngineOptions options;
  if (argc > 1) options.model = argv[1];
  lockstep::Engine engine(options);
  lockstep::Branches branches = engine.branches();

  const lockstep::Branch root = branches.create();
  branches.decode(root, engine.tokenizer().tokenize("The best thing about autumn is"));
  branches.start_sampling(root, {.seed = 1, .temperature = 0.9F});

  std::vector<Candidate> candidates(4);
  for (int choice = 0; Candidate & candidate : candidates) {
    candidate.branch = branches.fork(root, {.choice = choice++});
  }
  for (int length = 0; length < 32; ++length) extend(branches, candidates);

  const Candidate& best = *std::ranges::max_element(candidates, {}, &Candidate::score);
  branches.retain(best.branch);
  std::cout << engine.tokenizer().detokenize(branches.tokens(best.branch)) << '\n';
} catch (const lockstep::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
