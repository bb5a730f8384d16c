#include "workloads/models/model_config.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "spec/names.hpp"
#include "spec/spelling.hpp"
#include "workloads/json_events.hpp"
#include "workloads/models/family.hpp"

namespace mla {
namespace {

constexpr size_t kLimitBytes = 4 << 20;

// NaN and Infinity become strings, so that a field which needs a number can refuse them by name.
class JsonTree : public JsonEvents<JsonTree> {
 public:
  // NOLINTBEGIN(readability-identifier-naming,bugprone-derived-method-*): RapidJSON's interface
  bool Null() { return add(nullptr); }
  bool Bool(bool value) { return add(value); }
  bool String(const char* text, unsigned size, bool /*copy*/) { return add(std::string(text, size)); }
  bool RawNumber(const char* text, unsigned size, bool copy) {
    nlohmann::json number = nlohmann::json::parse(text, text + size, nullptr, false);
    return number.is_number() ? add(std::move(number)) : String(text, size, copy);
  }
  bool Key(const char* text, unsigned size, bool /*copy*/) {
    key_.assign(text, size);
    return true;
  }
  bool StartObject() { return add(nlohmann::json::object()); }
  bool StartArray() { return add(nlohmann::json::array()); }
  bool EndObject(unsigned size) { return EndArray(size); }
  bool EndArray(unsigned /*size*/) {
    open_.pop_back();
    return true;
  }
  // NOLINTEND(readability-identifier-naming,bugprone-derived-method-*)

  nlohmann::json root;  // Unlike the ordered kind, it stays fast with many keys.

 private:
  bool add(nlohmann::json value) {
    nlohmann::json& parent = *open_.back();
    nlohmann::json& place = parent.is_object()  ? parent[key_]
                            : parent.is_array() ? parent.emplace_back()
                                                : root;
    place = std::move(value);
    if (place.is_structured()) open_.push_back(&place);
    return true;
  }

  std::vector<nlohmann::json*> open_{&root};
  std::string key_;
};

// Gives `read` the settings of a JSON text, and adds the source to what it rejects.
template <typename Read>
auto with_settings(std::string_view text, const std::string& source, Read&& read) {
  JsonTree file;
  if (const rapidjson::ParseResult result = file.parse(text); result.IsError()) {
    reject("{}:{}: not valid JSON; check the commas, quotes, brackets and numbers there", source,
           1 + std::ranges::count(text.substr(0, result.Offset()), '\n'));
  }
  try {
    if (!file.root.is_object()) reject("it holds no JSON object; give the model's config.json");
    return read(Settings(file.root));
  } catch (const Error& error) {
    reject("{}: {}", source, error.what());
  }
}

// The whole file, and then each text_config within the one before.
std::vector<Settings> levels_of(const Settings& file) {
  constexpr size_t kMostLevels = 3;
  constexpr size_t kMostSettings = 2000;  // They are copied for each layer.
  std::vector<Settings> levels{file};
  while (levels.size() < kMostLevels && levels.back().is_on("text_config"))
    levels.push_back(levels.back().section("text_config"));
  if (levels.back().names().size() > kMostSettings) reject("it has more than {} fields", kMostSettings);
  return levels;
}

const Family& family_of(const std::vector<Settings>& levels, const std::string& chosen) {
  std::string type;
  std::string field = levels.back().path("model_type");
  for (const Settings& level : levels) {
    if (!level.has("model_type")) continue;
    type = level.word("model_type");
    field = level.path("model_type");
  }
  const Family* const family = family_named(chosen.empty() ? type : lower_case(chosen));
  if (family == nullptr && !chosen.empty())
    reject("unknown model family '{}'; give a model_type such as llama or deepseek_v3", chosen);
  const Traits traits = family == nullptr ? 0 : family->traits;
  for (const Settings& level : levels) {
    if (!level.has("model_type")) continue;
    refuse_unmodelled_type(level.word("model_type"), traits);
    if (&level != &levels.back()) refuse_unmodelled_fields(level, traits);
  }
  if (family != nullptr) return *family;
  refuse_unmodelled_fields(levels.back(), traits);
  reject(
      "{}; if its attention is that of a known family, name that one with --model-family, or with "
      "`model_family` in a shape file: llama for plain GQA, deepseek_v3 for MLA",
      type.empty() ? fmt::format("{} is missing", field)
                   : fmt::format("{} '{}' is not a known family", field, type));
}

[[noreturn]] void refuse_cache(const std::string& field, const std::string& format) {
  reject(
      "{} asks for a KV cache in {}, which is not modelled; choose another with --kv-format, or with "
      "`kv_format` in a shape file",
      field, format);
}

std::optional<mla_kv_format> format_in_field(const Settings& settings, const std::string& name) {
  const std::string format = canonical_value(settings.word(name));
  if (format == "auto") return std::nullopt;
  if (format == "static") return MLA_KV_FP8;  // AutoFP8 says only how its scales were found.
  for (size_t known = 0; known < kKvFormats.names.size(); ++known) {
    if (format == kKvFormats.names.at(known)) return static_cast<mla_kv_format>(known);
  }
  refuse_cache(settings.path(name), format);
}

mla_kv_format format_in_scheme(const Settings& scheme, const std::string& field) {
  const int32_t bits = scheme.count("num_bits", 1, 64);
  const std::string type = scheme.has("type") ? scheme.word("type") : "int";
  if (bits != 8 || type != "float") refuse_cache(field, fmt::format("{}{}", type, bits));
  return MLA_KV_FP8;
}

// Quark lists the projections whose outputs are cached, and describes each apart.
std::optional<mla_kv_format> format_of_quark(const Settings& quantisation) {
  const Settings exported = quantisation.section("export");
  if (!exported.is_on("kv_cache_group")) return std::nullopt;
  const Settings projections = quantisation.section("layer_quant_config");
  const Settings keys = projections.section(exported.words("kv_cache_group").front());
  return format_in_field(keys.section("output_tensors"), "dtype");
}

std::optional<mla_kv_format> format_in(const Settings& settings) {
  if (settings.is_section("kv_cache_scheme") && settings.is_on("kv_cache_scheme"))
    return format_in_scheme(settings.section("kv_cache_scheme"), settings.path("kv_cache_scheme"));
  for (const char* name : {"kv_cache_scheme", "kv_cache_quant_algo", "kv_cache_dtype"}) {
    if (settings.is_on(name)) return format_in_field(settings, name);
  }
  return settings.is_section("export") ? format_of_quark(settings) : std::nullopt;
}

// Nothing if the config names none, or names fp32, for which an engine picks one of 16 bits.
std::optional<mla_dtype> stated_dtype(const Settings& settings) {
  if (!settings.has("dtype")) return std::nullopt;
  const std::string dtype = canonical_value(settings.word("dtype"));
  if (dtype == "bf16") return MLA_DTYPE_BF16;
  return dtype == "fp16" ? std::optional(MLA_DTYPE_FP16) : std::nullopt;
}

// From the quantisation of compressed-tensors, ModelOpt, AutoFP8 or Quark; nothing if that spares the cache.
// Rejects a format that is not modelled.
std::optional<mla_kv_format> stated_kv_format(const Settings& settings) {
  Settings level = settings;
  std::optional<mla_kv_format> format = format_in(level);
  // ModelOpt has the second level, with or without the first.
  for (const char* name : {"quantization_config", "quantization"}) {
    if (format || !level.is_section(name)) continue;
    level = level.section(name);
    format = format_in(level);
  }
  return format;
}

}  // namespace

Stack parse_model_config(std::string_view text, const std::string& source, const ModelChoices& choices) {
  return with_settings(text, source, [&](const Settings& file) {
    const std::vector<Settings> levels = levels_of(file);
    Stack stack = read_layers(levels.back(), family_of(levels, choices.family));
    for (const Settings& level : levels) {
      if (!stack.dtype) stack.dtype = stated_dtype(level);
      if (!stack.cache_format && !choices.has_kv_format) stack.cache_format = stated_kv_format(level);
    }
    return stack;
  });
}

Stack read_model_config(const std::filesystem::path& path, const ModelChoices& choices) {
  std::error_code ignored;
  const std::filesystem::path file =
      std::filesystem::is_directory(path, ignored) ? path / "config.json" : path;
  Stack stack = parse_model_config(read_text_file(file, kLimitBytes), file.string(), choices);
  const std::filesystem::path modelopt = file.parent_path() / "hf_quant_config.json";
  if (!stack.cache_format && !choices.has_kv_format && std::filesystem::exists(modelopt, ignored))
    stack.cache_format =
        with_settings(read_text_file(modelopt, kLimitBytes), modelopt.string(), stated_kv_format);
  return stack;
}

}  // namespace mla
