// The filters that work on lists and dicts.

#include "jinja/builtins/builtins.h"
#include "jinja/builtins/strings.h"
#include "jinja/operators.h"
#include "jinja/printing.h"

namespace lockstep::jinja {
namespace {

// Picks from an item by a path such as "function.name" or "0", to filter, sort or group by.
class ItemKey {
 public:
  // A None path picks the item itself.
  explicit ItemKey(const Value& path, bool case_sensitive = true, Value fallback = None{})
      : case_sensitive_(case_sensitive), fallback_(std::move(fallback)) {
    if (!path.is<String>()) {
      if (!path.is<None>()) steps_.push(path);
      return;
    }
    for (const Value step : split(path.string(), String(".", Origin::trusted))) {
      const auto index = parse_integer(step.string().view(), 10);
      steps_.push(index && *index >= 0 ? *index : step);
    }
  }

  Value operator()(Value item) const {
    Budget::spend(1 + steps_.size());
    for (const Value step : steps_) {
      item = get_item(item, step);
      if (item.is<Undefined>() && !fallback_.is<None>()) item = fallback_;
    }
    return item.is<String>() && !case_sensitive_ ? recase(item.string(), Case::lower) : item;
  }

 private:
  List steps_;
  bool case_sensitive_;
  Value fallback_;
};

template <class Key>
List sorted_by(const List& items, const Key& key, bool descending) {
  MemoryCharge scratch;
  scratch.add(items.size() * 3 * sizeof(Dict::Entry));
  std::vector<Dict::Entry> entries;
  for (const Value item : items) entries.emplace_back(key(item), item);
  sort_by_first(entries, descending);
  List result;
  for (Dict::Entry& entry : entries) result.push(std::move(entry.second));
  return result;
}

// As in Jinja, `map` and `select` give nothing for any false subject, None included.
List items_if_any(const Value& subject) { return subject.truthy() ? iterate(subject) : List(); }

const Builtin& named_builtin(const Builtin* (*find)(std::string_view), const Value& name) {
  const Builtin* builtin = find(name.string().view());
  if (builtin == nullptr) fault("there is no filter or test '{:.100}'", name.string().view());
  return *builtin;
}

Value filter_length(const Value& subject, const Arguments&) { return length_of(subject); }

Value filter_first(const Value& subject, const Arguments&) {
  if (subject.is<String>()) return get_item(subject, 0);
  return get_item(subject.is<List>() ? subject.get<List>()->take(1) : iterate(subject), 0);
}

Value filter_last(const Value& subject, const Arguments&) {
  return get_item(subject.is<String>() ? subject : iterate(subject), -1);
}

Value filter_items(const Value& subject, const Arguments&) {
  return (subject.is<Undefined>() ? List() : subject.dict().items()).as(List::Kind::generator);
}

Value filter_reverse(const Value& subject, const Arguments&) {
  if (subject.is<String>()) return get_slice(subject, None{}, None{}, -1);
  const Value reversed = get_slice(iterate(subject), None{}, None{}, -1);
  const bool was_generator =
      subject.is<List>() && subject.get<List>()->kind() == List::Kind::generator;
  return was_generator ? reversed : reversed.get<List>()->as(List::Kind::generator);
}

Value filter_join(const Value& subject, const Arguments& arguments) {
  const ItemKey key(arguments.get(1));
  List items;
  for (const Value item : iterate(subject)) items.push(key(item));
  return join(items, to_text(arguments.get(0, String())));
}

Value filter_map(const Value& subject, const Arguments& arguments) {
  List result(List::Kind::generator);
  if (arguments.positional.empty()) {
    const Value* fallback = arguments.find_keyword("default");
    const ItemKey key(arguments.keyword("attribute"), true, fallback ? *fallback : None{});
    for (const Value item : items_if_any(subject)) result.push(key(item));
    return result;
  }
  for (const Value item : items_if_any(subject)) {
    Arguments rest = arguments.from(1);
    result.push(named_builtin(find_filter, arguments[0]).call(item, rest));
  }
  return result;
}

template <bool keep, bool by_attribute>
Value filter_select(const Value& subject, const Arguments& arguments) {
  const ItemKey key(by_attribute ? arguments[0] : None{});
  const std::size_t name = by_attribute ? 1 : 0;
  List result(List::Kind::generator);
  for (const Value item : items_if_any(subject)) {
    Value verdict = key(item);
    if (arguments.has(name)) {
      Arguments rest = arguments.from(name + 1);
      verdict = named_builtin(find_test, arguments[name]).call(verdict, rest);
    }
    if (verdict.truthy() == keep) result.push(item);
  }
  return result;
}

Value filter_sort(const Value& subject, const Arguments& arguments) {
  const Value paths = arguments.get(2);
  const List each_path = paths.is<String>() ? split(paths.string(), String(",", Origin::trusted))
                                            : List::tuple({paths});
  const auto key = [&](const Value& item) {
    List parts;
    for (const Value path : each_path) parts.push(ItemKey(path, arguments.flag(1))(item));
    return parts;
  };
  return sorted_by(iterate(subject), key, arguments.flag(0));
}

Value filter_dictsort(const Value& subject, const Arguments& arguments) {
  const std::string_view by = arguments.has(1) ? arguments[1].string().view() : "key";
  if (by != "key" && by != "value") fault("dictsort sorts by 'key' or 'value'");
  return sorted_by(subject.dict().items(), ItemKey(by == "key" ? 0 : 1, arguments.flag(0)),
                   arguments.flag(2));
}

Value filter_unique(const Value& subject, const Arguments& arguments) {
  const ItemKey key(arguments.get(1), arguments.flag(0));
  Dict seen;
  List result(List::Kind::generator);
  for (const Value item : iterate(subject)) {
    seen.set(key(item), None{});
    if (seen.size() > result.size()) result.push(item);
  }
  return result;
}

Value filter_groupby(const Value& subject, const Arguments& arguments) {
  const ItemKey key(arguments[0], arguments.flag(2), arguments.get(1));
  const ItemKey label(arguments[0], true, arguments.get(1));
  const List items = sorted_by(iterate(subject), key, false);
  List groups;
  for (std::size_t begin = 0, end = 1; end <= items.size(); ++end) {
    if (end < items.size() && equal(key(items[end]), key(items[begin]))) continue;
    groups.push(List::tuple({label(items[begin]), items.slice(begin, end)}).as(List::Kind::group));
    begin = end;
  }
  return groups;
}

template <Operator better>
Value filter_extreme(const Value& subject, const Arguments& arguments) {
  const ItemKey key(arguments.get(1), arguments.flag(0));
  const List items = iterate(subject);
  if (items.empty()) return Undefined{{}, "is missing: the sequence is empty"};
  Value best = items[0];
  for (const Value item : items.slice(1, items.size())) {
    if (compare(better, key(item), key(best))) best = item;
  }
  return best;
}

Value filter_sum(const Value& subject, const Arguments& arguments) {
  const ItemKey key(arguments.get(0));
  Value total = arguments.get(1, 0);
  for (const Value item : iterate(subject)) total = calculate(Operator::add, total, key(item));
  return total;
}

Integer positive_count(const Value& count) {
  if (count.integer() <= 0) fault("the count must be positive");
  return count.integer();
}

Value filter_batch(const Value& subject, const Arguments& arguments) {
  const Integer size = positive_count(arguments[0]);
  const List items = iterate(subject);
  List batches(List::Kind::generator);
  for (std::size_t next = 0; next < items.size();) {
    List batch;
    while (batch.size() < size && (next < items.size() || arguments.given(1))) {
      batch.push(next < items.size() ? items[next++] : arguments[1]);
    }
    batches.push(batch);
  }
  return batches;
}

Value filter_slice(const Value& subject, const Arguments& arguments) {
  const Integer count = positive_count(arguments[0]);
  const List items = iterate(subject);
  List columns(List::Kind::generator);
  for (std::size_t begin = 0; columns.size() < count;) {
    const bool longer = columns.size() < items.size() % count;
    const std::size_t end = begin + items.size() / count + (longer ? 1 : 0);
    const List column = items.slice(std::exchange(begin, end), end);
    columns.push(arguments.given(1) && !longer ? column.concatenated(List::tuple({arguments[1]}))
                                               : column);
  }
  return columns;
}

}  // namespace

std::span<const Builtin> sequence_filters() {
  static constexpr Builtin kFilters[] = {
      {"length", "", filter_length},
      {"count", "", filter_length},
      {"list", "", [](const Value& subject, const Arguments&) { return Value(iterate(subject)); }},
      {"first", "", filter_first},
      {"last", "", filter_last},
      {"items", "", filter_items},
      {"reverse", "", filter_reverse},
      {"join", "d attribute", filter_join},
      {"map", Builtin::kVariadic, filter_map},
      {"select", Builtin::kVariadic, filter_select<true, false>},
      {"reject", Builtin::kVariadic, filter_select<false, false>},
      {"selectattr", Builtin::kVariadic, filter_select<true, true>},
      {"rejectattr", Builtin::kVariadic, filter_select<false, true>},
      {"sort", "reverse case_sensitive attribute", filter_sort},
      {"dictsort", "case_sensitive by reverse", filter_dictsort},
      {"unique", "case_sensitive attribute", filter_unique},
      {"groupby", "attribute default case_sensitive", filter_groupby},
      {"min", "case_sensitive attribute", filter_extreme<Operator::less>},
      {"max", "case_sensitive attribute", filter_extreme<Operator::greater>},
      {"sum", "attribute start", filter_sum},
      {"batch", "linecount fill_with", filter_batch},
      {"slice", "slices fill_with", filter_slice},
  };
  return kFilters;
}

}  // namespace lockstep::jinja
