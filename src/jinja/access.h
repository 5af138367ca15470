#pragma once

// Getting at the parts of a value.

#include <optional>

#include "jinja/value.h"

namespace lockstep::jinja {

/// object.name: a method or attribute, or else an item, or else Undefined.
Value get_attribute(const Value& object, const String& name);

/// object[key]: an item, or else a method or attribute, or else Undefined.
Value get_item(const Value& object, const Value& key);

/// Python's getattr alone, as far as the sandbox allows it.
std::optional<Value> find_attribute(const Value& object, const String& name);

/// object[start:stop:step], with None for a bound that is left out.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

bool is_iterable(const Value& value);

/// What a loop over the value sees.
List iterate(const Value& value);

std::size_t length_of(const Value& value);

}  // namespace lockstep::jinja
