#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "lockstep/params.h"

namespace lockstep::formats {
class Metadata;
}

/// What the one table of request parameters provides. Params has members for the rest.
namespace lockstep::sampling {

/// Reads and validates the parameters among the fields of a request. A null counts as absent.
/// Fields that are neither parameters nor in `other_fields` are logged and ignored.
Params params_from_json(const Json& request, std::span<const std::string_view> other_fields = {});

enum class Fields {
  set,
  deciding,  ///< Those that are set, without the ones that change only the speed.
  all,
};

/// With Fields::all the result does not depend on what it is later layered over.
Json params_to_json(const Params& params, Fields fields);

/// The `general.sampling.*` keys of a model. A bad value is logged and left unset.
Params params_from_metadata(const formats::Metadata& metadata);

bool asks_for_random_seed(const Params& params);

/// Replaces a seed that asks for a random one by a random one.
void pin_seed(Params& params);

struct ParamFlag {
  enum class Kind { value, file, on, off };

  std::string names;       ///< Such as "-n,--predict,--n-predict".
  std::string value_name;  ///< Empty for a switch.
  std::string help;        ///< With the default.
  std::string_view group;
  std::string_view parameter;
  Kind kind;
};

/// The command line's flags, in the order of the reference page.
const std::vector<ParamFlag>& param_flags();

/// Applies one use of a flag. Each use of a list's flag adds to the list.
void apply_flag(const ParamFlag& flag, std::string_view value, Params& params);

/// The text of docs/parameters.md.
std::string params_reference();

}  // namespace lockstep::sampling
