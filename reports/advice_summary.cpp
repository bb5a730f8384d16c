#include "reports/advice_summary.hpp"

#include "base/escapes.hpp"
#include "base/text_table.hpp"
#include "reports/gain_style.hpp"

namespace mla {
namespace {

class AdviceReport {
 public:
  AdviceReport(const Advice& advice, const DeviceDescription& device, const ServingContext& context)
      : advice_(advice), facts_(facts_of(advice.engine)), device_(device), context_(context) {}

  std::string text() const {
    const EngineSetup* fastest = advice_.fastest();
    const EngineSetup* own_type = advice_.fastest_in_own_type();
    std::string text =
        heading() + (fastest == nullptr ? "" : table()) + untimed_text() + '\n' + default_text();
    if (fastest == nullptr) return text + "No backend has times, so there is no advice.\n";
    text += verdict("Fastest", *fastest);
    if (fastest->layout.is_fp8() && own_type != nullptr)
      text += verdict("fp8 changes the model's results. Fastest in its own type", *own_type);
    return text;
  }

  Json json() const {
    const auto chosen = [&](const EngineSetup* setup) {
      return setup == nullptr ? Json() : setup_json(*setup);
    };
    Json object{{"engine", kEngines.of(advice_.engine)},
                {"layers", Json::array()},
                {"loads", Json::array()},
                {"bands", Json::array()},
                {"setups", Json::array()},
                {"default", chosen(advice_.engine_default())},
                {"fastest", chosen(advice_.fastest())},
                {"fastest_in_own_type", chosen(advice_.fastest_in_own_type())}};
    for (const LayerKind& kind : advice_.model.stack.kinds) {
      Json& layer = object["layers"].emplace_back(geometry_json(kind.geometry));
      for (const char* of_a_setup : {"kv_format", "page_size", "precision"}) layer.erase(of_a_setup);
      layer["count"] = kind.layers;
    }
    for (const auto& [kind, load] : advice_.model.loads)
      object["loads"].push_back({{"layer", kind}, {"q_len", load.q_len}, {"lengths", load.kv_lens()}});
    for (const auto& [q_len, band] : advice_.bands)
      object["bands"].push_back({{"q_len", q_len}, {"batch_min", band.least}, {"batch_max", band.most}});
    for (const EngineSetup& setup : advice_.setups) object["setups"].push_back(setup_json(setup));
    return object;
  }

 private:
  const char* name_of(const EngineSetup& setup) const {
    return setup.backend == nullptr ? facts_.our_backend : setup.backend->name;
  }

  std::string described(const EngineSetup& setup) const {
    return fmt::format("{}, {}, pages of {}", name_of(setup), kKvFormats.of(setup.layout.kv_format),
                       setup.layout.page_size);
  }

  std::optional<double> speed_of(const EngineSetup& setup) const {
    const EngineSetup* usual = advice_.engine_default();
    if (usual == nullptr || !usual->untimed.empty() || !setup.untimed.empty()) return std::nullopt;
    return usual->geomean_us() / setup.geomean_us();
  }

  std::vector<std::string> commands(const EngineSetup& setup) const {
    const std::string serve = shell_command(serve_words(
        advice_.engine, device_,
        {context_.model, advice_.model.stack, setup.layout, setup.backend, context_.is_format_fixed}));
    if (setup.backend != nullptr) return {serve};
    std::vector<std::string> words{"mla-tune", "export", "--format", "json", "--out", "table.json"};
    words.insert(words.end(), context_.export_options.begin(), context_.export_options.end());
    return {shell_command(words), R"(MLA_TABLE="$PWD/table.json" )" + serve};
  }

  std::string heading() const {
    const ServedModel& model = advice_.model;
    // Each row has a cache of its own.
    const mla_geometry& layer = model.stack.kinds.front().geometry;
    const std::string cache = fmt::format(" {} page {}", kKvFormats.of(layer.kv_format), layer.page_size);
    std::string layers = model.stack.text();
    while (layers.find(cache) != std::string::npos) layers.erase(layers.find(cache), cache.size());
    return fmt::format("\nBackends of {} for {}{}\nAttention in us a step, by batch size, on {} {} loads\n",
                       facts_.title, layers, model.stack.counted ? "" : " (the layers are not counted)",
                       model.loads.size(), model.has_given_loads ? "given" : "drawn");
  }

  std::string table() const {
    constexpr size_t kMostBandColumns = 6;
    const size_t columns = advice_.bands.size() <= kMostBandColumns ? advice_.bands.size() : 0;
    std::vector<std::string> headings{"backend", "cache", ">page"};
    for (const auto& [q_len, band] : std::span(advice_.bands).first(columns)) {
      headings.push_back((band.most == 1 ? ">1" : fmt::format(">{}-{}", band.least, band.most)) +
                         (q_len > 1 ? fmt::format(" q{}", q_len) : ""));
    }
    headings.insert(headings.end(), {">geomean", ">vs default"});
    TextTable rows(headings, 3);
    bool has_rounded_q = false;
    for (const EngineSetup& setup : advice_.setups) {
      if (!setup.untimed.empty()) continue;
      has_rounded_q |= setup.rounds_q;
      std::vector<std::string> cells{fmt::format("{}{}", name_of(setup), setup.rounds_q ? "*" : ""),
                                     kKvFormats.of(setup.layout.kv_format),
                                     std::to_string(setup.layout.page_size)};
      for (const double time_us : std::span(setup.step_us).first(columns))
        cells.push_back(fmt::format("{:.1f}", time_us));
      const std::optional<double> speed = speed_of(setup);
      cells.insert(cells.end(),
                   {fmt::format("{:.1f}", setup.geomean_us()), speed ? fmt::format("{:.2f}x", *speed) : "-"});
      rows.add(cells, {{cells.size() - 1, gain_style(speed.value_or(1))}});
    }
    return rows.text() + (has_rounded_q ? "* rounds Q to fp8\n" : "");
  }

  std::string untimed_text() const {
    std::map<std::pair<std::string, std::string>, std::vector<std::string>> caches;  // by backend and reason
    for (const EngineSetup& setup : advice_.setups) {
      if (setup.untimed.empty()) continue;
      caches[{name_of(setup), setup.untimed}].push_back(
          fmt::format("{}/{}", kKvFormats.of(setup.layout.kv_format), setup.layout.page_size));
    }
    std::string text;
    for (const auto& [key, layouts] : caches)
      text +=
          printable(fmt::format("not timed: {} ({}): {}", key.first, fmt::join(layouts, ", "), key.second)) +
          '\n';
    return text;
  }

  std::string default_text() const {
    const EngineSetup* usual = advice_.engine_default();
    if (usual == nullptr && has_known_backends(device_))
      return fmt::format("{} has no backend for pages of {}.\n", facts_.title,
                         advice_.model.layouts.front().page_size);
    if (usual == nullptr)
      return fmt::format("{}'s own backends are not known for this device, and one of them may be faster.\n",
                         facts_.title);
    if (!usual->untimed.empty())
      return fmt::format("{}'s default, {}, was not timed and may be faster.\n", facts_.title,
                         name_of(*usual));
    const char* caveat = usual->backend->path(usual->layout).caveat;
    return fmt::format("{}'s default: {}, {:.1f} us a step.\n{}", facts_.title, described(*usual),
                       usual->geomean_us(), caveat == nullptr ? "" : fmt::format("{}\n", caveat));
  }

  std::string verdict(const char* title, const EngineSetup& setup) const {
    const std::optional<double> speed = speed_of(setup);
    std::string text = fmt::format("{}: {}, {:.1f} us a step", styled(Style::kHeading, title),
                                   described(setup), setup.geomean_us());
    if (speed)
      text += setup.is_default ? ", the default" : fmt::format(", {:.2f}x the default's speed", *speed);
    text += setup.backend == nullptr
                ? ".\n"
                : fmt::format(".\nThat is {}'s own backend, not mla-tune.\n", facts_.title);
    for (const std::string& command : commands(setup)) text += command_line_text(command);
    return text;
  }

  Json setup_json(const EngineSetup& setup) const {
    Json object{{"backend", name_of(setup)},
                {"is_ours", setup.backend == nullptr},
                {"is_default", setup.is_default},
                {"kv_format", kKvFormats.of(setup.layout.kv_format)},
                {"page_size", setup.layout.page_size}};
    if (!setup.untimed.empty()) {
      object["not_timed"] = setup.untimed;
      return object;
    }
    const std::optional<double> speed = speed_of(setup);
    object.update(Json{{"rounds_q", setup.rounds_q},
                       {"step_us", setup.geomean_us()},
                       {"step_us_by_band", setup.step_us},
                       {"speed_over_default", speed ? Json(*speed) : Json()},
                       {"commands", commands(setup)}});
    return object;
  }

  const Advice& advice_;
  const EngineFacts& facts_;
  const DeviceDescription& device_;
  const ServingContext& context_;
};

}  // namespace

std::string advice_text(const TuneResult& result, const ServingContext& context) {
  std::string text;
  for (const Advice& advice : result.advice)
    text += AdviceReport(advice, result.table.origin().device, context).text();
  return text;
}

Json advice_json(const TuneResult& result, const ServingContext& context) {
  Json list = Json::array();
  for (const Advice& advice : result.advice)
    list.push_back(AdviceReport(advice, result.table.origin().device, context).json());
  return list;
}

}  // namespace mla
