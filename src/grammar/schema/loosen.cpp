#include "grammar/schema/loosen.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <string>
#include <unordered_set>
#include <utility>

#include "grammar/schema/references.h"

namespace lockstep::grammar {
namespace {

/// After this, the keywords that have not been tried stay unchecked.
constexpr std::uint64_t kMaxLooseningWork = 4 * kMaxWorkSteps;

constexpr std::string_view kContradiction =
    "no value satisfies it together with the other keywords";

/// A keyword, or one entry of it, that can be left unchecked.
struct Site {
  const Json* schema;
  std::string name;  ///< As kUncheckedKeyword lists it.

  std::string_view keyword() const { return std::string_view(name).substr(0, name.find('/')); }
  auto operator<=>(const Site&) const = default;
};

/// Where keywords contradict each other, those that say least about what the author wants go first.
bool is_dispensable(const Site& site) {
  return site.name == "oneOf/" ||
         is_among(site.name, {"format", "uniqueItems", "minProperties", "maxProperties",
                              "minContains", "maxContains"}) ||
         (is_among(site.name, {"additionalProperties", "unevaluatedProperties"}) &&
          site.schema->at(site.name) == false);
}

class Loosener {
 public:
  Loosener(const Json& root, const LooseningGoal& goal)
      : root_(root), draft_(declared_draft(root)), goal_(goal), references_(root) {}

  LoosenedSchema run(SchemaTrial trial) {
    load_ = trial.load;
    if (!objection(trial)) return {std::optional<Json>(std::in_place, root_), {}, load_, work_};
    const std::vector<Site> all = sites_from({&root_});
    if (trial.error) {
      for (const Site& site : all) {
        if (std::optional<std::string> reason = fails_alone(site)) drop(site, std::move(*reason));
      }
      if (!reasons_.empty()) trial = attempt();
    }
    while (trial.error && !trial.not_unique.empty() && work_ < kMaxLooseningWork) {
      for (const Json* schema : trial.not_unique) {
        drop({schema, "uniqueItems"},
             "a grammar cannot remember items that are not from a short list");
      }
      trial = attempt();
    }
    load_ = trial.load;
    const bool is_local = !trial.error && !trial.empty.empty();
    const bool solved =
        !objection(trial) || (is_local && search(sites_from(trial.empty))) || search(all);
    if (!solved) return {.work = work_};
    std::vector<SchemaNote> notes;
    Json::json_pointer place;
    Json marked = with_marks(root_, place, notes);
    return {std::optional<Json>(std::in_place, std::move(marked)), std::move(notes), load_, work_};
  }

 private:
  SchemaTrial attempt() {
    SchemaTrial trial = try_schema(root_, unchecked_, goal_.objects_only);
    work_ += trial.load + site_count_;
    return trial;
  }

  /// Why the trial falls short of the goal, if it does.
  std::optional<std::string> objection(const SchemaTrial& trial) {
    if (trial.error) return trial.error->what();
    if (trial.load > goal_.max_load) return "the tools are too large to compile together";
    const auto is_meant = [&](const Json* schema) { return forbids_on_purpose(*schema); };
    if (trial.satisfiable && (!goal_.every_member || std::ranges::all_of(trial.empty, is_meant))) {
      return std::nullopt;
    }
    return std::string(kContradiction);
  }

  /// `false` and `{"not": {}}` are how a schema says that a property must be absent.
  bool forbids_on_purpose(const Json& schema, int depth = 0) {
    if (!schema.is_object()) return schema == false;
    if (schema.contains("not") && is_open_schema(schema["not"])) return true;
    const Json* next = target(schema);
    return next != nullptr && depth < kMaxNesting && forbids_on_purpose(*next, depth + 1);
  }

  const Json* target(const Json& schema) {
    const Json* uri = optional_field(schema, "$ref");
    if (uri == nullptr || !uri->is_string()) return nullptr;
    return references_.find(schema, uri->get_ref<const std::string&>());
  }

  /// All that apply within these schemas, the most valuable first. A keyword comes before those of
  /// its subschemas, because theirs have no effect while it is unchecked.
  std::vector<Site> sites_from(std::vector<const Json*> schemas) {
    std::vector<Site> sites;
    std::unordered_set<const Json*> seen;
    for (std::size_t next = 0; next < schemas.size(); ++next) {
      const Json& schema = *schemas[next];
      if (!schema.is_object() || !seen.insert(&schema).second) continue;
      Keywords::Entries entries = Keywords(schema, draft_, {}).entries();
      std::stable_partition(entries.begin(), entries.end(), [](const auto& entry) {
        return is_among(entry.first, {"type", "properties"});
      });
      for (const auto& [keyword, value] : entries) {
        // The arguments of a call stay an object, whatever else is loosened.
        if (&schema == &root_ && keyword == "type" && goal_.objects_only) continue;
        add_sites(schema, keyword, *value, sites);
        add_subschemas(schema, keyword, *value, schemas);
      }
    }
    std::stable_partition(sites.begin(), sites.end(),
                          [](const Site& site) { return !is_dispensable(site); });
    site_count_ = std::max(site_count_, sites.size());
    return sites;
  }

  static void add_sites(const Json& schema, std::string_view keyword, const Json& value,
                        std::vector<Site>& sites) {
    const auto add_entry = [&](std::string_view list, std::string_view entry) {
      sites.push_back({&schema, fmt::format("{}/{}", list, entry)});
    };
    if (is_among(keyword, {"properties", "patternProperties"})) {
      for (const auto& member : value.items()) {
        add_entry(keyword, member.key());
        const Json* flag = optional_field(member.value(), "required");
        if (flag != nullptr && *flag == true) add_entry("required", member.key());
      }
    } else if (keyword == "required" && value.is_array()) {
      for (const Json& name : value) {
        if (name.is_string()) add_entry(keyword, name.get_ref<const std::string&>());
      }
    } else if (!is_among(keyword, {"then", "else", "prefixItems"}) &&
               (keyword != "items" || !value.is_array())) {
      // The keywords left out here decide what their neighbours mean.
      sites.push_back({&schema, std::string(keyword)});
      if (keyword == "oneOf") add_entry(keyword, "");
    }
  }

  void add_subschemas(const Json& schema, std::string_view keyword, const Json& value,
                      std::vector<const Json*>& schemas) {
    const JsonRole role = member_role(JsonRole::schema, keyword);
    if (keyword == "$ref") {
      if (const Json* next = target(schema)) schemas.push_back(next);
    } else if (role == JsonRole::schemas_by_name ||
               (role == JsonRole::schema && value.is_array())) {
      for (const Json& member : value) schemas.push_back(&member);
    } else if (role == JsonRole::schema) {
      schemas.push_back(&value);
    }
  }

  /// The error of a keyword that cannot be enforced even in a schema of its own.
  std::optional<std::string> fails_alone(const Site& site) {
    const std::string_view keyword = site.keyword();
    if (keyword == "$ref" && target(*site.schema) == nullptr) {
      return "it points to nothing in the schema, and other documents are not fetched";
    }
    Json alone;
    if (keyword == "patternProperties") {
      alone["pattern"] = site.name.substr(keyword.size() + 1);
    } else if (is_among(keyword, {"pattern", "multipleOf", "$dynamicRef", "$recursiveRef"})) {
      alone[site.name] = site.schema->at(site.name);
    }
    if (alone.is_null() || work_ > kMaxLooseningWork) return std::nullopt;
    const auto [known, added] = lone_errors_.try_emplace(dump_json(alone));
    if (added) {
      const SchemaTrial trial = try_schema(alone, {}, false);
      work_ += trial.load;
      if (trial.error) known->second = trial.error->what();
    }
    return known->second;
  }

  void drop(const Site& site, std::string reason) {
    unchecked_[site.schema].insert(site.name);
    reasons_.emplace(site, std::move(reason));
  }

  void set_checked(std::span<const Site> sites, bool checked) {
    for (const Site& site : sites) {
      if (checked) {
        unchecked_[site.schema].erase(site.name);
      } else {
        unchecked_[site.schema].insert(site.name);
      }
    }
  }

  /// Reaches the goal by loosening some of `sites`, if all of them together would.
  bool search(std::vector<Site> sites) {
    std::set<Site> seen;
    std::erase_if(sites, [&](const Site& site) {
      return reasons_.contains(site) || !seen.insert(site).second;
    });
    set_checked(sites, false);
    const SchemaTrial bare = attempt();
    if (objection(bare)) {
      set_checked(sites, true);
      return false;
    }
    load_ = bare.load;
    take_back(sites);
    return true;
  }

  void take_back(std::span<const Site> sites) {
    if (work_ > kMaxLooseningWork) {
      for (const Site& site : sites) drop(site, "the schema is too large to enforce in full");
      return;
    }
    set_checked(sites, true);
    const SchemaTrial trial = attempt();
    std::optional<std::string> reason = objection(trial);
    if (!reason) {
      load_ = trial.load;
      return;
    }
    set_checked(sites, false);
    if (sites.size() == 1) return drop(sites.front(), std::move(*reason));
    take_back(sites.first(sites.size() / 2));
    take_back(sites.subspan(sites.size() / 2));
  }

  /// A copy of `value` that lists its unchecked keywords. They are noted in the text's order.
  Json with_marks(const Json& value, Json::json_pointer& place,
                  std::vector<SchemaNote>& notes) const {
    if (!value.is_structured()) return value;
    Json marks = Json::array();
    for (auto entry = reasons_.lower_bound({&value, ""});
         entry != reasons_.end() && entry->first.schema == &value; ++entry) {
      const auto& [site, reason] = *entry;
      marks.push_back(site.name);
      notes.push_back(note_on(site, place.to_string(), reason));
    }
    Json copy = value.is_array() ? Json::array() : Json::object();
    if (value.is_object()) copy.get_ref<Json::object_t&>().reserve(value.size() + 1);
    for (const auto& member : value.items()) {
      place.push_back(member.key());
      Json inner = with_marks(member.value(), place, notes);
      place.pop_back();
      if (value.is_array()) {
        copy.push_back(std::move(inner));
      } else if (member.key() == kUncheckedKeyword && !marks.empty()) {
        for (const Json& mark : inner) marks.push_back(mark);
      } else {
        copy.get_ref<Json::object_t&>().emplace_back(member.key(), std::move(inner));
      }
    }
    if (!marks.empty()) copy[std::string(kUncheckedKeyword)] = std::move(marks);
    return copy;
  }

  static SchemaNote note_on(const Site& site, std::string place, std::string_view reason) {
    const std::string keyword(site.keyword());
    const std::string said = fmt::format("the schema's '{}' cannot be enforced: ", keyword);
    if (reason.starts_with(said)) reason.remove_prefix(said.size());
    const std::string what =
        site.name == keyword ? "is not enforced"
        : keyword == "oneOf"
            ? "is enforced as 'anyOf'"
            : fmt::format("is not enforced for '{:.100}'", site.name.substr(keyword.size() + 1));
    return {keyword, std::move(place), what, std::string(reason)};
  }

  const Json& root_;
  int draft_;
  LooseningGoal goal_;
  References references_;
  UncheckedLists unchecked_;
  std::map<Site, std::string> reasons_;  // Of the sites that stay unchecked.
  std::map<std::string, std::optional<std::string>> lone_errors_;
  std::size_t site_count_ = 0;
  std::uint64_t load_ = 0, work_ = 0;
};

}  // namespace

LoosenedSchema loosen_schema(const Json& schema, const SchemaTrial& first,
                             const LooseningGoal& goal) {
  try {
    return Loosener(schema, goal).run(first);
  } catch (const Error&) {
    return {};  // Its subschemas cannot even be listed, as when an `$id` is past the limit.
  }
}

void reject_unsatisfiable(const Json& schema, bool objects_only) {
  const LoosenedSchema loosened =
      loosen_schema(schema, try_schema(schema, {}, objects_only),
                    {.objects_only = objects_only, .every_member = false});
  if (loosened.notes.empty()) fail(ErrorKind::invalid_argument, "no output can satisfy the schema");
  const SchemaNote& first = loosened.notes.front();
  fail(ErrorKind::invalid_argument,
       "no output can satisfy the schema: its '{}' at #{:.200} contradicts the other keywords",
       first.keyword, first.place);
}

}  // namespace lockstep::grammar
