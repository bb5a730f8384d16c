#include "workloads/shapes/workload.hpp"

#include <algorithm>
#include <cmath>
#include <list>

#include "spec/fields.hpp"
#include "workloads/shapes/sources.hpp"

namespace mla {
namespace {

struct Draft : Problem {
  const TraceSource* trace = nullptr;  // to draw the lengths from, once the batch is known
};

class Expansion {
 public:
  Expansion(const YamlValue& workload, const Fields& fields, size_t room)
      : workload_(workload), fields_(fields), room_(room) {
    problems_.emplace_back();
  }

  Workload expand() {
    const StackSource source(fields_);
    vary_geometry();
    const auto check_geometries = [&] {
      for (const Problem& problem : problems_) check_geometry(problem.geometry);
    };
    if (!has("model")) check_geometries();  // A packed format may suit only the model's dims.
    std::vector<Stack> stacks = vary_layers(source);
    check_geometries();  // now with a model's own fields
    vary_shape();
    draw_lengths();
    for (const Problem& problem : problems_) check_size(problem);
    std::erase_if(problems_, [](const Problem& problem) {
      return problem.q_len > (problem.each.empty() ? problem.kv_len : std::ranges::max(problem.each));
    });
    if (problems_.empty())
      fields_.at("q_len").refuse(
          "q_len is above every kv_len, which counts the new tokens too; raise kv_len");
    return {{std::make_move_iterator(problems_.begin()), std::make_move_iterator(problems_.end())},
            std::move(stacks)};
  }

 private:
  bool has(const char* key) const { return fields_.contains(key); }

  void check_room(size_t problems) const {
    if (problems > room_) workload_.refuse("the suite has more than {} problems; split it", kMostProblems);
  }

  template <typename Values, typename Set>
  void vary(const Values& values, Set&& set) {
    check_room(problems_.size() * values.size());
    std::vector<Draft> varied;
    for (const Draft& problem : problems_) {
      for (const auto& value : values) set(varied.emplace_back(problem), value);
    }
    problems_ = std::move(varied);
  }

  // A count may also be a range.
  std::vector<double> values_of(const Field& field, const char* key) const {
    const YamlValue& given = fields_.at(key);
    if (field.is_count()) {
      const auto counts = given.counts(static_cast<int32_t>(field.least), static_cast<int32_t>(field.most));
      return {counts.begin(), counts.end()};
    }
    std::vector<double> values;
    for (const YamlValue& item : given.items()) {
      const std::string text = item.text();
      values.push_back(item.located([&] { return field.parse(text); }));
    }
    return values;
  }

  void vary_field(const Field& field) {
    if (!has(field.name)) return;
    vary(values_of(field, field.name), [&](Problem& problem, double value) {
      count_listed(problem);
      field.set(problem, value);
    });
  }

  void fill_in_indexer(mla_geometry& geometry) const {
    if (!has("kv_format")) geometry.kv_format = MLA_KV_FP8_INDEXER;
    if (!has("qk_dim") && !has("head_dim")) geometry.qk_dim = packing_of(MLA_KV_FP8_INDEXER).dim;
    if (!has("v_dim")) geometry.v_dim = geometry.qk_dim;
  }

  void vary_geometry() {
    for (const Field& field : geometry_fields()) {
      vary_field(field);
      if (&field != &field_named("qk_dim") || !has("head_dim")) continue;
      if (has("qk_dim") || has("v_dim"))
        fields_.at("head_dim").refuse("head_dim sets qk_dim and v_dim; give it or them");
      vary(values_of(field, "head_dim"), [](Problem& problem, double dim) {
        problem.geometry.qk_dim = problem.geometry.v_dim = static_cast<int32_t>(dim);
      });
    }
    for (Problem& problem : problems_) {
      if (is_indexer(problem.geometry)) fill_in_indexer(problem.geometry);
      if (!has("q_dtype")) problem.geometry.q_dtype = format_of(problem.geometry.kv_format).default_q_dtype;
      problem.sm_scale = 1 / std::sqrt(problem.geometry.qk_dim);
    }
    vary_field(field_named("sm_scale"));
  }

  void check_geometry(const mla_geometry& geometry) const {
    const bool has_dims = has("head_dim") || (has("qk_dim") && has("v_dim"));
    if (geometry.op == MLA_OP_GQA && !has("model") && !(has("heads") && has("kv_heads") && has_dims)) {
      workload_.refuse("op gqa has no defaults; give heads, kv_heads and head_dim");
    }
    try {
      check_geometry_is_valid(geometry);
    } catch (const Error& error) {
      // The message names the fields at fault; point at the first of them that the file gives.
      const std::string_view message = error.what();
      const auto first =
          std::ranges::min_element(fields_, {}, [&](const auto& field) { return message.find(field.first); });
      (message.find(first->first) == std::string_view::npos ? workload_ : first->second)
          .refuse("{}", message);
    }
  }

  void check_size(const Problem& problem) const {
    if (problem.kv_capacity > 0 && problem.kv_capacity < problem.kv_len)
      fields_.at("kv_capacity").refuse("kv_capacity is below kv_len {}; raise it", problem.kv_len);
    if (problem.lists != kClusteredLists && !has_lists(problem.geometry))
      fields_.at("lists").refuse("lists is for sparse layers; add topk, or remove this line");
    workload_.located([&] { check_cache_size(problem); });
  }

  std::vector<Stack> vary_layers(const StackSource& source) {
    std::vector<Stack> stacks;
    for (const Problem& given : std::exchange(problems_, {})) {
      for (const Stack& stack : source.stacks_of(given)) {
        check_room(problems_.size() + stack.kinds.size());
        for (const LayerKind& kind : stack.kinds) problems_.push_back({kind.problem(1, 1)});
        stacks.push_back(stack);
      }
    }
    return stacks;
  }

  // A trace is read once, however many problems draw from it.
  Draft read_lengths(const YamlValue& lengths) {
    Draft problem;
    if (!lengths.is_map()) {
      const std::string name = lower_case(lengths.text());
      problem.ragged = lengths.located([&] { return kSpreads.parse(name); }) == Spread::kRagged;
      return problem;
    }
    const Fields parts = lengths.fields();
    if (parts.contains("trace")) {
      problem.trace = &traces_.emplace_back(read_trace_source(lengths));
      problem.kv_len = MLA_MAX_KV_LEN;
      return problem;
    }
    if (parts.size() != 1 || !parts.contains("each"))
      lengths.refuse("lengths takes uniform, ragged, {{each: [64k, 1k]}} or {{trace: FILE}}");
    for (const YamlValue& length : parts.at("each").items())
      problem.each.push_back(length.count(1, MLA_MAX_KV_LEN));
    count_listed(problem);
    problem.batch = static_cast<int32_t>(problem.each.size());
    problem.kv_len = std::ranges::max(problem.each);
    return problem;
  }

  // Here kv_len is a limit, to which longer sequences are cut.
  void draw_lengths() {
    for (Draft& problem : std::exchange(problems_, {})) {
      if (problem.trace == nullptr) {
        problems_.push_back(std::move(problem));
        continue;
      }
      for (const uint64_t seed : problem.trace->seeds) {
        check_room(problems_.size() + 1);
        Draft& drawn = problems_.emplace_back(problem);
        drawn.each = problem.trace->lengths.draw(problem.batch, seed);
        for (int32_t& length : drawn.each) length = std::max(std::min(length, problem.kv_len), problem.q_len);
        drawn.kv_len = std::ranges::max(drawn.each);
        count_listed(drawn);
      }
    }
  }

  void count_listed(const Problem& problem) {
    listed_ += problem.each.size();
    if (listed_ > kMostListed)
      workload_.refuse("the workload lists more than {} lengths in all; split it", kMostListed);
  }

  void vary_shape() {
    if (has("lengths")) {
      std::vector<Draft> forms;
      for (const YamlValue& item : fields_.at("lengths").items()) {
        check_room(forms.size() + 1);
        forms.push_back(read_lengths(item));
      }
      vary(forms, [&](Draft& problem, const Draft& form) {
        const Problem layer = std::exchange(problem, form);
        problem.geometry = layer.geometry;
        problem.sm_scale = layer.sm_scale;
        count_listed(problem);
      });
    }
    const bool all_listed =
        std::ranges::none_of(problems_, [](const Problem& problem) { return problem.each.empty(); });
    const bool all_have_lengths = std::ranges::none_of(
        problems_, [](const Draft& problem) { return problem.each.empty() && problem.trace == nullptr; });
    for (const auto& [key, optional] :
         {std::pair("batch", all_listed), std::pair("kv_len", all_have_lengths)}) {
      if (!has(key) && !optional) workload_.refuse("{} is missing; add for example `{}: [1, 32]`", key, key);
      if (!has(key)) continue;
      const YamlValue& given = fields_.at(key);
      const Field& field = field_named(key);
      vary(values_of(field, key), [&](Problem& problem, double value) {
        count_listed(problem);
        if (problem.each.empty()) field.set(problem, value);
        if (all_listed && field.get(problem) != value)
          given.refuse("`each` sets {} to {}; remove this line", given.key(), field.get(problem));
      });
    }
    vary_field(field_named("q_len"));
    vary_field(field_named("kv_capacity"));
    vary_field(field_named("lists"));
  }

  const YamlValue& workload_;
  const Fields& fields_;
  size_t room_;
  size_t listed_ = 0;
  std::list<TraceSource> traces_;
  std::vector<Draft> problems_;
};

}  // namespace

void check_cache_size(const Problem& problem) {
  constexpr double kMostCacheBytes = 0x1p50;
  const double slots = 1.0 * problem.batch * round_up<int64_t>(problem.kv_len, problem.geometry.page_size);
  if (slots * static_cast<double>(token_bytes(problem.geometry)) > kMostCacheBytes)
    reject("{} could need a cache of more than 1 PiB; lower batch, kv_len or page_size", problem.text());
  if (int64_t{std::max(problem.kv_len, problem.kv_capacity)} * problem.geometry.cp_size > MLA_MAX_KV_LEN)
    reject("{} has more than {} tokens over all ranks; kv_len counts those of one", problem.text(),
           MLA_MAX_KV_LEN);
}

Fields workload_fields(const YamlValue& workload, const std::vector<std::string>& also_known) {
  std::vector<std::string> known{"head_dim", "kernels", "model", "tp", "layers", "model_family"};
  for (const Field& field : all_fields()) known.emplace_back(field.name);
  known.insert(known.end(), also_known.begin(), also_known.end());
  Fields fields;
  for (const auto& [written, value] : workload.fields()) {
    const std::string key = canonical_key(written);
    if (std::ranges::find(known, key) == known.end())
      value.refuse("unknown key '{}'{}", value.key(), suggestion(key, known));
    const auto [first, is_new] = fields.emplace(key, value);
    if (!is_new)
      value.refuse("'{}' repeats '{}' ({}); keep one", value.key(), first->second.key(),
                   first->second.place());
  }
  return fields;
}

Workload expand_workload(const YamlValue& workload, const Fields& fields, size_t room) {
  return Expansion(workload, fields, room).expand();
}

}  // namespace mla
