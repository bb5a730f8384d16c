// A call's small inputs beside Q and the cache. None of them depends on the seed.
#pragma once

#include "device/device.hpp"
#include "harness/inputs/case_file.hpp"
#include "harness/probes/probes.hpp"

namespace mla {

class SideInputs {
 public:
  SideInputs() = default;
  SideInputs(Device& device, const Case& data);
  SideInputs(Device& device, const Problem& problem);

  const int32_t* global_lens() const { return global_lens_.data<int32_t>(); }
  void describe(mla_tensors& tensors) const;
  void add_spans(std::vector<Span>& spans) const;

 private:
  Buffer sinks_;
  Buffer q_scale_;
  Buffer global_lens_;
  Buffer weights_;
  Buffer blocks_;
  int32_t block_width_ = 0;
  int32_t block_lists_ = 0;
};

}  // namespace mla
