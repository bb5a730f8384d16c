#include "workloads/models/storage.hpp"

#include "spec/names.hpp"
#include "spec/spelling.hpp"

namespace mla {
namespace {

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

}  // namespace

std::optional<mla_dtype> stated_dtype(const Settings& settings) {
  if (!settings.has("dtype")) return std::nullopt;
  const std::string dtype = canonical_value(settings.word("dtype"));
  if (dtype == "bf16") return MLA_DTYPE_BF16;
  return dtype == "fp16" ? std::optional(MLA_DTYPE_FP16) : std::nullopt;
}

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

}  // namespace mla
