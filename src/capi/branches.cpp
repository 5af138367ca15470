// The functions of a set of branches.

#include "capi/objects.h"
#include "options/tables.h"

namespace lockstep::capi {

template <>
struct Object<lockstep_branches> : Exclusive<Branches> {
  static constexpr std::string_view kName = "set";
  using Exclusive::Exclusive;
};

namespace {

/// A lockstep_branch is a Branch's generation, and then this many bits of its index.
constexpr int kIndexBits = 20;
constexpr std::size_t kMaxBranches = std::size_t{1} << kIndexBits;

lockstep_branch packed(Branch branch) { return branch.generation << kIndexBits | branch.index; }

Branch unpacked(lockstep_branch branch) {
  return {static_cast<std::uint32_t>(branch % kMaxBranches), branch >> kIndexBits};
}

void check_room(const Branches& set) {
  if (set.size() < kMaxBranches) return;
  fail(ErrorKind::limit_exceeded, "the set has {} branches, which is the limit", kMaxBranches);
}

Distribution distribution_of(std::int32_t number) {
  if (number < LOCKSTEP_MODEL || number > LOCKSTEP_AFTER_STAGES) {
    fail_call(fmt::format("the distribution is {}; expected 0, 1 or 2", number));
  }
  return static_cast<Distribution>(number);
}

}  // namespace
}  // namespace lockstep::capi

using namespace lockstep;
using namespace lockstep::capi;

lockstep_branches* lockstep_branches_create(lockstep_engine* engine) {
  return construct<lockstep_branches>(
      [&] { return make<lockstep_branches>(find(engine)->value.branches()); });
}

void lockstep_branches_free(lockstep_branches* set) { destroy(set); }

lockstep_status lockstep_branch_create(lockstep_branches* set, lockstep_branch* branch) {
  clear_outputs(branch);
  return use(set, [&](Branches& tree) {
    required(branch, "branch");
    check_room(tree);
    *branch = packed(tree.create());
  });
}

lockstep_status lockstep_branch_create_with_lora(lockstep_branches* set, const char* lora,
                                                 lockstep_branch* branch) {
  clear_outputs(branch);
  return use(set, [&](Branches& tree) {
    required(branch, "branch");
    required(lora, "lora");
    check_room(tree);
    *branch = packed(tree.create(options::read_lora(JsonReader::parse(lora, "lora"))));
  });
}

lockstep_status lockstep_branch_fork(lockstep_branches* set, lockstep_branch parent, int32_t choice,
                                     lockstep_branch* child) {
  clear_outputs(child);
  return use(set, [&](Branches& tree) {
    required(child, "child");
    if (choice < -1) fail_call(fmt::format("choice is {}; expected at least -1", choice));
    check_room(tree);
    ForkOptions options;
    if (choice >= 0) options.choice = choice;
    *child = packed(tree.fork(unpacked(parent), options));
  });
}

lockstep_status lockstep_branch_prune(lockstep_branches* set, lockstep_branch branch) {
  return use(set, [&](Branches& tree) { tree.prune(unpacked(branch)); });
}

lockstep_status lockstep_branch_prune_subtree(lockstep_branches* set, lockstep_branch branch) {
  return use(set, [&](Branches& tree) { tree.prune_subtree(unpacked(branch)); });
}

lockstep_status lockstep_branch_retain(lockstep_branches* set, lockstep_branch branch) {
  return use(set, [&](Branches& tree) { tree.retain(unpacked(branch)); });
}

lockstep_status lockstep_branch_decode(lockstep_branches* set, lockstep_branch branch,
                                       const lockstep_token* tokens, size_t count) {
  return use(set, [&](Branches& tree) {
    const auto run = array_argument(tokens, count, "tokens");
    count == 1 ? tree.decode(unpacked(branch), run[0]) : tree.decode(unpacked(branch), run);
  });
}

lockstep_status lockstep_branches_decode(lockstep_branches* set, const lockstep_branch* branches,
                                         const size_t* lengths, size_t count,
                                         const lockstep_token* tokens) {
  return use(set, [&](Branches& tree) {
    std::vector<BranchRun> runs;
    for (const lockstep_branch branch : array_argument(branches, count, "branches")) {
      const size_t length = lengths != nullptr ? lengths[runs.size()] : 1;
      runs.push_back({unpacked(branch), array_argument(tokens, length, "tokens")});
      tokens += length;
    }
    tree.scatter(runs);
  });
}

lockstep_status lockstep_branch_decode_states(lockstep_branches* set, lockstep_branch branch,
                                              const lockstep_token* tokens, size_t count,
                                              const int32_t* layers, size_t layer_count,
                                              float** states, size_t* size) {
  clear_outputs(states, size);
  return use(set, [&](Branches& tree) {
    required(states, "states");
    give(tree.decode_states(unpacked(branch), array_argument(tokens, count, "tokens"),
                            array_argument(layers, layer_count, "layers")),
         states, size);
  });
}

lockstep_status lockstep_branch_rewind(lockstep_branches* set, lockstep_branch branch,
                                       size_t length) {
  return use(set, [&](Branches& tree) { tree.rewind(unpacked(branch), length); });
}

lockstep_status lockstep_branch_start_sampling(lockstep_branches* set, lockstep_branch branch,
                                               const char* params, int64_t* seed) {
  return use(set, [&](Branches& tree) {
    const std::int64_t pinned = tree.start_sampling(unpacked(branch), read_params(params));
    if (seed != nullptr) *seed = pinned;
  });
}

lockstep_status lockstep_branch_sample(lockstep_branches* set, lockstep_branch branch,
                                       lockstep_token* token) {
  return use(set,
             [&](Branches& tree) { *required(token, "token") = tree.sample(unpacked(branch)); });
}

lockstep_status lockstep_branch_check_draft(lockstep_branches* set, lockstep_branch branch,
                                            const lockstep_token* draft, size_t count,
                                            size_t* accepted) {
  clear_outputs(accepted);
  return use(set, [&](Branches& tree) {
    required(accepted, "accepted");
    *accepted = tree.check_draft(unpacked(branch), array_argument(draft, count, "draft"));
  });
}

lockstep_status lockstep_branch_candidates(lockstep_branches* set, lockstep_branch branch,
                                           int32_t distribution, lockstep_candidate* candidates,
                                           size_t capacity, size_t* count) {
  clear_outputs(count);
  return use(set, [&](const Branches& tree) {
    give_candidates(candidates, capacity, count, [&] {
      return tree.candidates(unpacked(branch), distribution_of(distribution), capacity);
    });
  });
}

lockstep_status lockstep_branch_entropy(lockstep_branches* set, lockstep_branch branch,
                                        int32_t distribution, double* entropy) {
  return use(set, [&](const Branches& tree) {
    *required(entropy, "entropy") = tree.entropy(unpacked(branch), distribution_of(distribution));
  });
}

lockstep_status lockstep_branch_perplexity(lockstep_branches* set, lockstep_branch branch,
                                           int64_t start, double* perplexity) {
  return use(set, [&](Branches& tree) {
    required(perplexity, "perplexity");
    if (start < -1) fail_call(fmt::format("start is {}; expected at least -1", start));
    std::optional<std::size_t> from;
    if (start >= 0) from = static_cast<std::size_t>(start);
    *perplexity = tree.perplexity(unpacked(branch), from);
  });
}

lockstep_status lockstep_branch_hidden_state(lockstep_branches* set, lockstep_branch branch,
                                             const float** values, size_t* count) {
  clear_outputs(values, count);
  return use(
      set, [&](const Branches& tree) { lend(tree.hidden_state(unpacked(branch)), values, count); });
}

lockstep_status lockstep_branch_logits(lockstep_branches* set, lockstep_branch branch,
                                       const float** logits, size_t* count) {
  clear_outputs(logits, count);
  return use(set,
             [&](const Branches& tree) { lend(tree.logits(unpacked(branch)), logits, count); });
}

lockstep_status lockstep_branch_tokens(lockstep_branches* set, lockstep_branch branch,
                                       const lockstep_token** tokens, size_t* count) {
  clear_outputs(tokens, count);
  return use(set,
             [&](const Branches& tree) { lend(tree.tokens(unpacked(branch)), tokens, count); });
}

lockstep_status lockstep_branch_logprob(lockstep_branches* set, lockstep_branch branch,
                                        lockstep_token token, float* logprob) {
  return use(set, [&](const Branches& tree) {
    *required(logprob, "logprob") = tree.logprob(unpacked(branch), token);
  });
}

lockstep_status lockstep_branch_info(lockstep_branches* set, lockstep_branch branch, char** json) {
  return give_json(json, [&] {
    return with_lock(set, [self = unpacked(branch)](const Branches& tree) {
      const std::optional<Branch> parent = tree.parent(self);
      Json children = Json::array();
      for (const Branch child : tree.children(self)) children.push_back(packed(child));
      return Json{{"parent", parent ? Json(packed(*parent)) : Json()},
                  {"children", children},
                  {"fork_position", tree.fork_position(self)}};
    });
  });
}
