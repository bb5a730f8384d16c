// One kernel with two forms, of which each plan takes one. The more rows a CTA has, the more Q it reads and
// the more results it merges, which on a few short sequences takes longer than their tiles do.
#pragma once

#include "kernels/common/balanced_schedule.hpp"
#include "kernels/cuda/common/enqueue.hpp"
#include "kernels/cuda/mla/launch.hpp"

namespace mla::fused::latent {

template <Path ThePath>
class EitherLaunch {
  using Schedule = BalancedSchedule<Launch, ThePath>;
  using Params = typename Schedule::Params;

 public:
  // Whether there is such a kernel for the wide form's parameters, and some plan could take the narrow one.
  static bool suits(const mla_config& config, const Params& wide) {
    return wide.pipeline.merge == kSameLaunch && variant_for(config, wide) != nullptr &&
           config.step.batch <= Schedule::plan_shape(config, narrowed(wide)).lanes;
  }

  EitherLaunch(const mla_config& config, const Params& wide, const mla_workspace& workspace)
      : config_(config),
        params_(wide),
        state_(workspace.state),
        takes_narrow_(state_.take<int32_t>(1)),
        narrow_(form_of(narrowed(wide))),
        wide_(form_of(wide)) {}

  mla_workspace_size workspace_size() const { return {state_.used_bytes(), 0}; }

  void plan(const mla_sequences& sequences, void* stream) const {
    // Where the forms tie on an H200. Decoding leaves 64 rows less of a lead.
    const bool decodes = format_of(config_.geometry.kv_format).key_bits < 16;
    const int most_tiles = params_.pipeline.rows == 32 ? 4 : decodes ? 8 : 3;
    const ShortPlan narrow =
        narrow_.stand_by(Schedule::plan_shape(config_, narrowed(params_)), most_tiles, takes_narrow_, stream);
    wide_.plan(Schedule::plan_shape(config_, params_), sequences, stream, narrow);
  }

  void run(const mla_sequences& sequences, const mla_tensors& tensors, void* stream) const {
    // Named, since GCC 12 misaligns a result that initialises a base, and with it the tensor map.
    const Arguments narrow = narrow_.arguments(sequences, tensors);
    const Arguments wide = wide_.arguments(sequences, tensors);
    EitherArguments arguments{{narrow}, {wide}, takes_narrow_};
    const Variant& variant = *variant_for(config_, params_);
    const int ctas = std::max(narrow.schedule.ctas, wide.schedule.ctas);
    const bool paired = wide.paired != 0;
    const int shared_bytes =
        std::max(variant.fixed_bytes + wide_.ring_bytes(), variant.narrow_fixed_bytes + narrow_.ring_bytes());
    enqueue(variant.function, paired ? round_up(ctas, 2) : ctas, variant.threads, shared_bytes, false,
            &arguments, stream, paired);
  }

 private:
  static const Variant* variant_for(const mla_config& config, const Params& wide) {
    return find_variant(ThePath, config.geometry, wide.pipeline.rows, true);
  }

  static Params narrowed(Params params) {
    params.pipeline.rows = 16;
    return params;
  }

  Launch form_of(const Params& params) {
    const size_t bytes = Schedule::workspace_size(config_, params).state_bytes;
    return Schedule::launch(config_, params, {state_.take<std::byte>(bytes), bytes});
  }

  const mla_config& config_;
  Params params_;
  Arena state_;
  int32_t* takes_narrow_;
  Launch narrow_;
  Launch wide_;
};

}  // namespace mla::fused::latent
