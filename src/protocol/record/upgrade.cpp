// Results in record format 1 were generated under other defaults. Each has a setting today.

#include "protocol/record/upgrade.h"

#include <algorithm>

#include "grammar/compiler.h"
#include "grammar/upgrade.h"
#include "sampling/ban_queue.h"
#include "sampling/param_rows.h"

namespace lockstep::protocol {

void upgrade_format_1(Params& params) {
  params.json_additional_properties = true;
  params.json_max_digits = 0;
  params.limit_ambiguity = false;
  if (!params.json_schema->empty()) {
    params.json_schema = grammar::upgrade_format_1_schema(*params.json_schema);
  }
  if (!params.grammar->empty()) {
    params.grammar = grammar::upgrade_format_1_gbnf(*params.grammar);
    // The setting did not reach the schemas in a grammar.
    params.json_max_whitespace = grammar::kDefaultMaxWhitespace;
  }
  if (sampling::bans_text(params) && params.banbuffer_size == 0) {
    const double most = sampling::find_param("banbuffer_size")->range.max;
    params.banbuffer_size = static_cast<int>(
        std::min(sampling::usual_ban_window(params), static_cast<std::size_t>(most)));
  }
}

}  // namespace lockstep::protocol
