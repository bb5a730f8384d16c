#include "spec/fields.hpp"

#include <algorithm>

#include "spec/spelling.hpp"

namespace mla {
namespace {

using enum Field::Role;

constexpr std::array<std::string_view, 4> kSwitchWords{"false", "true", "0", "1"};

// clang-format off
constexpr std::array kFields = std::to_array<Field>({
    {.name = "op", .member = &mla_geometry::op, .help = "The kind of attention",
     .role = kLayout, .values = kOps.names, .feature_prefix = "", .always_stored = true},
    {.name = "heads", .member = &mla_geometry::heads, .help = "Query heads",
     .role = kLayout, .default_value = 16, .least = 1, .most = kMaxHeads,
     .synonyms = "num_heads num_attention_heads", .always_stored = true},
    {.name = "kv_heads", .member = &mla_geometry::kv_heads, .help = "KV heads",
     .role = kLayout, .default_value = 1, .least = 1, .most = kMaxHeads,
     .synonyms = "num_kv_heads num_key_value_heads", .always_stored = true},
    {.name = "qk_dim", .member = &mla_geometry::qk_dim, .help = "Columns of Q and K",
     .role = kLayout, .default_value = 576, .least = 1, .most = kMaxDim,
     .synonyms = "qk_head_dim", .always_stored = true},
    {.name = "v_dim", .member = &mla_geometry::v_dim, .help = "Columns of V",
     .role = kLayout, .default_value = 512, .least = 1, .most = kMaxDim,
     .synonyms = "v_head_dim", .always_stored = true},
    {.name = "q_dtype", .member = &mla_geometry::q_dtype, .help = "The type of Q and, but for fp8, of the output",
     .role = kStorage, .values = kDtypes.names, .feature_prefix = "q_", .always_stored = true},
    {.name = "kv_format", .member = &mla_geometry::kv_format, .help = "The cache's format",
     .role = kStorage, .values = kKvFormats.names, .feature_prefix = "",
     .synonyms = "kv_dtype kv_cache_dtype", .always_stored = true},
    {.name = "page_size", .member = &mla_geometry::page_size, .help = "Tokens in a page",
     .role = kStorage, .default_value = 64, .least = 1, .most = MLA_MAX_KV_LEN,
     .synonyms = "block_size", .always_stored = true},
    {.name = "window", .member = &mla_geometry::window, .help = "How many of the latest tokens a query sees",
     .synonyms = "sliding_window", .always_stored = true},
    {.name = "soft_cap", .member = &mla_geometry::soft_cap, .help = "The bound of the scores, by tanh",
     .most = 1e30, .synonyms = "softcap", .title = "cap", .always_stored = true},
    {.name = "precision", .member = &mla_geometry::precision, .help = "Whether a kernel may round Q to fp8",
     .role = kStorage, .values = kPrecisions.names, .always_stored = true},
    {.name = "chunk", .member = &mla_geometry::chunk, .help = "A query sees only its own chunk of this many tokens"},
    {.name = "topk", .member = &mla_geometry::topk, .help = "A query reads this many listed entries",
     .most = MLA_MAX_KV_LEN, .synonyms = "index_topk"},
    {.name = "compress", .member = &mla_geometry::compress, .help = "A second cache has an entry for this many tokens",
     .most = MLA_MAX_KV_LEN, .synonyms = "compress_ratio"},
    {.name = "sinks", .member = &mla_geometry::sinks, .help = "Each head has a logit that joins its softmax",
     .most = 1, .is_switch = true},
    {.name = "causal", .member = &mla_geometry::non_causal, .help = "A new token sees no later one",
     .default_value = 1, .most = 1, .opposite = "non_causal", .is_switch = true},
    {.name = "head_scales", .member = &mla_geometry::head_scales, .help = "An fp8 cache has scales for each KV head",
     .most = 1, .is_switch = true},
    {.name = "index_block", .member = &mla_geometry::index_block, .help = "Lists name blocks of this many tokens",
     .most = 1 << 16},
    {.name = "index_lists", .member = &mla_geometry::index_lists, .help = "Lists of blocks that a query token has",
     .default_value = 1, .least = 1, .most = kMaxHeads},
    {.name = "cp_size", .member = &mla_geometry::cp_size, .help = "Ranks that share each sequence",
     .default_value = 1, .least = 1, .most = kMaxRanks, .synonyms = "decode_context_parallel_size dcp_size"},
    {.name = "cp_rank", .member = &mla_geometry::cp_rank, .help = "Which of those ranks this is", .most = kMaxRanks - 1},
    {.name = "cp_interleave", .member = &mla_geometry::cp_interleave, .help = "Tokens in a row that a rank holds",
     .default_value = 1, .least = 1, .most = 1 << 16, .synonyms = "cp_kv_cache_interleave_size"},

    {.name = "sm_scale", .member = &Problem::sm_scale, .help = "The factor on q.k",
     .role = kCall, .least = 1e-30, .most = 1e30, .synonyms = "softmax_scale", .always_stored = true},
    {.name = "lengths", .member = std::monostate(), .help = "How the sequences' lengths differ",
     .role = kCall, .always_stored = true},
    {.name = "batch", .member = &Problem::batch, .help = "Sequences",
     .role = kCall, .least = 1, .most = kMaxBatch, .synonyms = "batch_size batchsize", .always_stored = true},
    {.name = "kv_len", .member = &Problem::kv_len, .help = "The longest sequence's length",
     .role = kCall, .least = 1, .most = MLA_MAX_KV_LEN,
     .synonyms = "kv_seq_len seq_len kvseqlen context_len", .always_stored = true},
    {.name = "q_len", .member = &Problem::q_len, .help = "New tokens of a sequence",
     .role = kCall, .default_value = 1, .least = 1, .most = MLA_MAX_Q_LEN,
     .synonyms = "q_seq_len qseqlen", .always_stored = true},
    {.name = "kv_capacity", .member = &Problem::kv_capacity, .help = "The longest that a graph is captured for",
     .role = kCall, .most = MLA_MAX_KV_LEN, .synonyms = "max_model_len"},
    {.name = "lists", .member = &Problem::lists, .help = "How generated lists choose their entries",
     .role = kCall, .values = kListPatterns.names},
});
// clang-format on

// Calls `use` with the field's place in `owner`, if it has one there.
template <typename Owner, typename Use>
void with_member(const Field& field, Owner& owner, Use&& use) {
  std::visit(
      [&](auto member) {
        if constexpr (requires { owner.*member; }) use(owner.*member);
      },
      field.member);
}

}  // namespace

std::span<const Field> all_fields() { return kFields; }

std::span<const Field> geometry_fields() {
  return {kFields.begin(), std::ranges::find(kFields, kCall, &Field::role)};
}

const Field& field_named(std::string_view name) {
  return kFields.at(std::ranges::find(kFields, name, &Field::name) - kFields.begin());
}

bool Field::is_real() const {
  return std::holds_alternative<float mla_geometry::*>(member) ||
         std::holds_alternative<double Problem::*>(member);
}

double Field::get(const mla_geometry& geometry) const {
  double value = 0;
  with_member(*this, geometry, [&](auto place) { value = place; });
  if (opposite != nullptr) return 1 - value;
  return role == kOption && value == 0 ? default_value : value;
}

double Field::get(const Problem& problem) const {
  double value = get(problem.geometry);
  with_member(*this, problem, [&](auto place) { value = place; });
  return value;
}

// Adding zero turns -0 into 0, so that equal geometries have equal bits.
void Field::set(mla_geometry& geometry, double value) const {
  if (role == kOption && default_value != 0)
    value = value == default_value ? 0 : opposite != nullptr ? 1 : value;
  with_member(*this, geometry, [&]<typename T>(T& place) { place = static_cast<T>(value + 0.0); });
}

void Field::set(Problem& problem, double value) const {
  set(problem.geometry, value);
  with_member(*this, problem, [&]<typename T>(T& place) { place = static_cast<T>(value); });
}

Json Field::to_json(double value) const {
  if (!values.empty()) return values[static_cast<size_t>(value)];
  if (is_switch) return value != 0;
  if (!is_real()) return static_cast<int32_t>(value);
  return in_geometry() ? shortest_double(static_cast<float>(value)) : value;
}

double Field::from_json(const Json& value) const {
  if (!values.empty()) return index_of(name, values, value.get<std::string>());
  if (is_switch) return value.get<bool>() ? 1 : 0;
  const double number = is_real() ? value.get<double>() : int_from_json(value);
  check(number);
  return number;
}

double Field::parse(const std::string& text) const {
  if (!values.empty()) return index_of(name, values, canonical_value(text));
  if (is_switch) return index_of(name, kSwitchWords, canonical_value(text)) % 2;
  const std::optional<double> number = is_real() ? parse_real(trimmed(text)) : parse_count(text);
  if (!number)
    reject("{} is '{}'; write a number like 0.135, with a decimal point", name, text.substr(0, 40));
  check(*number);
  return *number;
}

void Field::check(double value) const {
  if (!values.empty() && (value < 0 || value >= static_cast<double>(values.size())))
    reject("{} has the unknown value {}", name, value);
  if (value >= least && value <= most) return;
  if (role == kOption && !is_switch && least == 0 && value < 0)
    reject("{} is {}; use a positive number, or 0 for none", name, value);
  if (is_real()) reject("{} is {}; use a positive number", name, value);
  reject("{} is {}; use {} to {}", name, value, least, most);
}

Json spec_json() {
  Json fields = Json::array();
  for (const Field& field : geometry_fields()) {
    fields.push_back({{"name", field.name},
                      {"member", field.member_name()},
                      {"default", field.to_json(field.default_value)},
                      {"most", field.most},
                      {"values", std::vector(field.values.begin(), field.values.end())},
                      {"help", field.help}});
  }
  constexpr Names<Scaling, 5> kScalings{"scaling", {"none", "tensor", "block", "token", "packed"}};
  Json formats = Json::array();
  for (int index = 0; index < kFormatCount; ++index) {
    const Format format = format_of(index);
    formats.push_back({{"name", format.name},
                       {"key_bits", format.key_bits},
                       {"value_codec", format_of(format.value_codec).name},
                       {"scaling", kScalings.of(format.scaling)},
                       {"default_q_dtype", kDtypes.of(format.default_q_dtype)}});
    if (format.scaling != Scaling::kPacked) continue;
    const Packing packing = packing_of(index);
    formats.back().update(
        Json{{"dim", packing.dim}, {"row_bytes", packing.row_bytes}, {"plane_bytes", packing.plane_bytes}});
  }
  return {{"fields", fields}, {"formats", formats}, {"block", kBlock}};
}

}  // namespace mla
