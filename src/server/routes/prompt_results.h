// The /completion results that a route sends. Each repeats the whole prompt, so those of many
// choices are made one at a time as the client reads them, which may be after the call has ended.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/call.h"

namespace lockstep::server {

/// The results of one prompt's choices, all of which have finished.
class PromptResults {
 public:
  /// It copies what it needs of `call`.
  PromptResults(const Call& call, std::shared_ptr<const Generation> generation);

  // A choice is numbered among those of the whole request, prompt by prompt.

  LazyObject object(int choice) const;
  const Completion& completion(int choice) const { return generation_->completion(own(choice)); }
  const Generation& generation() const { return *generation_; }

 private:
  int own(int choice) const { return choice % generation_->request().params.n_choices; }

  std::shared_ptr<const Generation> generation_;
  std::optional<std::string> alias_;
  bool repeatable_;
  std::vector<std::string> warnings_;
};

}  // namespace lockstep::server
