#include "server/routes/prompt_results.h"

#include <utility>

#include "protocol/result_text.h"

namespace lockstep::server {

PromptResults::PromptResults(const Call& call, std::shared_ptr<const Generation> generation)
    : generation_(std::move(generation)),
      repeatable_(call.request.repeatable),
      warnings_(call.warnings()) {
  const std::vector<std::string>& aliases = call.context.options.aliases;
  if (!aliases.empty()) alias_ = aliases.front();
}

LazyObject PromptResults::object(int choice) const {
  LazyObject result = protocol::result_object(*generation_, own(choice));
  Json& fields = result.fields();
  fields["index"] = choice;
  if (alias_) fields["model"] = *alias_;
  if (repeatable_) {
    fields.erase("timings");
    fields["tokens_cached"] = 0;
  }
  add_warnings(fields, warnings_);
  return result;
}

}  // namespace lockstep::server
