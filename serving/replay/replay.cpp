#include "serving/replay/replay.hpp"

#include <cmath>
#include <list>
#include <set>

#include "dispatch/router.hpp"
#include "kernels/formats/row_format.hpp"
#include "serving/replay/step_timer.hpp"

namespace mla::serving {
namespace {

constexpr int kMostCalls = 4;  // of a step on a GPU, which share the cost of the timer

int64_t visible_bytes(const LayerKind& kind, const Batch& batch) {
  int64_t tokens = 0;
  for (const Running& sequence : batch.sequences) tokens += listed_entries(kind.geometry, sequence.kv_len);
  return tokens * token_bytes(kind.geometry);
}

// More pages than all requests together take would never be used.
EngineOptions trimmed(EngineOptions options, const Traffic& traffic) {
  int64_t wanted = 0;
  for (const Request& request : traffic.trace.requests) {
    if (traffic.pages_of(request) <= options.cache_pages) wanted += traffic.pages_of(request);
  }
  options.cache_pages = static_cast<int32_t>(std::min<int64_t>(options.cache_pages, wanted));
  options.max_batch =
      static_cast<int32_t>(std::min<int64_t>(options.max_batch, std::ssize(traffic.trace.requests)));
  return options;
}

int copies_that_fit(const Device& device, const Stack& stack, int64_t tokens) {
  int64_t bytes = 1;
  for (const LayerKind& kind : stack.kinds)
    bytes += tokens * token_bytes(kind.geometry) * cache_count(kind.geometry);
  const auto available = static_cast<int64_t>(device.available_bytes());
  if (bytes > available) {
    fail(MLA_ERROR_OUT_OF_MEMORY,
         "the cache needs {} MiB, and the device has {} MiB free; lower --cache-tokens", bytes >> 20,
         available >> 20);
  }
  if (device.info().backend == MLA_BACKEND_CPU) return 1;
  return static_cast<int>(std::clamp<int64_t>(available / 2 / bytes, 1, kMostCalls));
}

class KernelDecoder final : public Decoder {
 public:
  KernelDecoder(Device& device, const Stack& stack, const Traffic& traffic, const ReplayOptions& options)
      : device_(device),
        traffic_(traffic),
        options_(options),
        engine_(trimmed(options.engine, traffic)),
        probes_(make_probes(device)),
        timer_(device, *probes_) {
    const int copies = copies_that_fit(device, stack, engine_.cache_pages * traffic.page_size);
    for (const LayerKind& kind : stack.kinds) {
      Layer& layer = layers_.emplace_back(
          Layer{kind, make_layer_data(device, *probes_, traffic, kind, engine_, copies)});
      for (const Rule rule : options.rules) layer.rules.try_emplace(rule, device, kind.geometry, rule);
    }
  }

  // With the rule, or else with the table.
  PolicyRun serve_with(std::optional<Rule> rule) {
    rule_ = rule;
    run_ = {rule ? kRules.of(*rule) : "table"};
    steps_ = 0;
    try {
      for (Layer& layer : layers_) {
        layer.checked_kernels.clear();
        if (!rule) layer.table.emplace(device_, layer.kind.geometry, options_.table.get());
      }
      run_.service =
          serve(traffic_, engine_, *this, [&](size_t done) { options_.progress(run_.policy, done); });
    } catch (const Error& error) {
      if (error.status() != MLA_ERROR_UNSUPPORTED) throw;
      run_.unsupported = error.what();
    }
    return run_;
  }

  const Coverage& coverage() const { return coverage_; }

  void write(const Running& sequence, std::span<const int32_t> positions) override {
    for (const Layer& layer : layers_) layer.cache->write(sequence, positions);
  }

  double attend_s(const Batch& batch) override {
    timer_.load(batch);
    double total_us = 0;
    for (Layer& layer : layers_) {
      layer.cache->draw_lists_for(batch);
      const Launch launch = choose(layer, rule_, batch);
      const bool sampled =
          layer.checked_kernels.insert(launch.kernel).second || is_sampled(steps_, options_.check_every);
      if (sampled) layer.cache->poison_outputs();
      const StepTime time = timer_.time(launch, *layer.cache, calls_for(layer, batch), batch.hot_pages);
      total_us += time.plan_us + time.layer_us * layer.kind.layers;
      if (sampled) verify(layer, batch, launch);
      if (!rule_) record_coverage(layer, batch, launch);
    }
    ++steps_;
    return total_us * 1e-6;
  }

 private:
  struct Layer {
    LayerKind kind;
    std::unique_ptr<LayerData> cache;
    std::optional<TablePolicy> table;
    std::map<Rule, RulePolicy> rules;
    std::set<std::string> checked_kernels;
  };

  // Densely at first, so that a short replay has samples too.
  static bool is_sampled(int64_t step, int64_t period) {
    return step % period == 0 || step == 8 || step == 32 || step == 128;
  }

  int calls_for(const Layer& layer, const Batch& batch) const {
    return std::min(copies_needed(visible_bytes(layer.kind, batch), device_.info(), Mode::kGraph),
                    layer.cache->copies());
  }

  double layer_us(const Layer& layer, const Batch& batch, const Launch& launch) {
    return timer_.time(launch, *layer.cache, calls_for(layer, batch), {}).layer_us;
  }

  Launch choose(Layer& layer, std::optional<Rule> rule, const Batch& batch) {
    // The rules are about splitting attention, and say nothing of an indexer.
    if (!rule || is_indexer(layer.kind.geometry)) return layer.table->choose(batch.step());
    return layer.rules.at(*rule).choose(batch.step(),
                                        [&](const Launch& launch) { return layer_us(layer, batch, launch); });
  }

  // The newest sequence has the pages that were handed out last.
  void verify(Layer& layer, const Batch& batch, const Launch& launch) {
    const auto count = static_cast<int32_t>(batch.sequences.size());
    const std::set<int32_t> sampled{Random(steps_).below(count), count - 1};
    const Verdict verdict = layer.cache->verify(batch, {sampled.begin(), sampled.end()});
    ++run_.checked_steps;
    run_.rel_error = std::max(run_.rel_error, verdict.rel_error);
    if (verdict.passed() || !run_.fault.empty()) return;
    run_.fault = fmt::format("{} at step {} ({} x {}): {}", launch.kernel, steps_, count,
                             batch.step().max_kv_len, verdict.fault);
  }

  // The replays' batches drift apart, so only the same step can show that a rule is faster on a shape.
  void record_coverage(Layer& layer, const Batch& batch, const Launch& launch) {
    constexpr int64_t kFirstComparison = 8;
    constexpr int64_t kComparisonPeriod = 128;
    HitShape& shape = coverage_.count(layer.kind.geometry, batch.step());
    if (shape.fallback.empty()) shape.fallback = launch.fallback;
    if (!shape.fallback.empty() || shape.steps % kComparisonPeriod != kFirstComparison) return;
    const auto best_us = [&](const Launch& one) {
      return std::min(layer_us(layer, batch, one), layer_us(layer, batch, one));
    };
    shape.table_us += best_us(launch);
    for (const Rule rule : options_.rules) {
      try {
        shape.rule_us[kRules.of(rule)] += best_us(choose(layer, rule, batch));
      } catch (const Error& error) {
        if (error.status() != MLA_ERROR_UNSUPPORTED) throw;
        shape.rule_us[kRules.of(rule)] = INFINITY;
      }
    }
  }

  Device& device_;
  const Traffic& traffic_;
  const ReplayOptions& options_;
  EngineOptions engine_;
  std::unique_ptr<Probes> probes_;
  StepTimer timer_;
  std::list<Layer> layers_;
  Coverage coverage_;
  std::optional<Rule> rule_;
  PolicyRun run_;
  int64_t steps_ = 0;
};

class BandwidthDecoder final : public Decoder {
 public:
  BandwidthDecoder(const Stack& stack, double bytes_per_s) : stack_(stack), bytes_per_s_(bytes_per_s) {}

  void write(const Running& /*sequence*/, std::span<const int32_t> /*positions*/) override {}

  double attend_s(const Batch& batch) override {
    double bytes = 0;
    for (const LayerKind& kind : stack_.kinds)
      bytes += static_cast<double>(visible_bytes(kind, batch)) * kind.layers;
    return bytes / bytes_per_s_;
  }

 private:
  const Stack& stack_;
  double bytes_per_s_;
};

}  // namespace

Replay replay(Device& device, const Stack& stack, const Traffic& traffic, const ReplayOptions& options) {
  KernelDecoder decoder(device, stack, traffic, options);
  Replay result{{decoder.serve_with(std::nullopt)}};
  if (!result.runs.front().unsupported.empty()) return result;
  const auto table = options.table ? options.table : shipped_table_for(device.description());
  result.gaps = decoder.coverage().gaps(table.get(), result.runs.front().service.steps);
  for (const Rule rule : options.rules) result.runs.push_back(decoder.serve_with(rule));
  return result;
}

Replay replay_at_bandwidth(double bytes_per_s, const Stack& stack, const Traffic& traffic,
                           const ReplayOptions& options) {
  BandwidthDecoder decoder(stack, bytes_per_s);
  const auto progress = [&](size_t done) { options.progress("model", done); };
  return {{{"model", serve(traffic, options.engine, decoder, progress)}}};
}

}  // namespace mla::serving
