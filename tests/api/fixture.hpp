#pragma once

#include <gtest/gtest.h>

#include <numeric>

#include "device/hip/cards.hpp"
#include "harness/verify/judge.hpp"
#include "harness/verify/reference.hpp"
#include "setups.hpp"
#include "support/required_backend.hpp"

namespace mla::api_test {

class OnBackend : public testing::TestWithParam<mla_backend> {
 protected:
  void SetUp() override {
    try {
      device_ = open_device(GetParam(), 0);
    } catch (const Error& error) {
      if (test::is_required(GetParam())) throw;
      GTEST_SKIP() << error.what();
    }
  }

  Device& device() const { return *device_; }
  void* stream() const { return device_->stream(); }

  // AMD's fused kernels read the card's own fp8, and no int4_fp8.
  bool on_hip() const { return GetParam() == MLA_BACKEND_HIP; }
  mla_kv_format fp8() const { return on_hip() ? hip::target_of(device().info()).fp8 : MLA_KV_FP8; }
  mla_kv_format densest_gqa_format() const { return on_hip() ? fp8() : MLA_KV_INT4_FP8; }

  template <typename T>
  std::vector<T> download(const void* data, size_t count) const {
    std::vector<T> values(count);
    device_->copy(values.data(), data, count * sizeof(T));
    return values;
  }

  // The copy lasts until the test ends.
  template <typename T>
  T* upload(const std::vector<T>& values) {
    return uploads_.emplace_back(*device_, values).template data<T>();
  }

 private:
  std::unique_ptr<Device> device_;
  std::vector<Buffer> uploads_;
};

#define MLA_ON_EVERY_BACKEND(Suite)                                                                         \
  INSTANTIATE_TEST_SUITE_P(Api, Suite, testing::Values(MLA_BACKEND_CPU, MLA_BACKEND_CUDA, MLA_BACKEND_HIP), \
                           [](const auto& backend) { return kBackends.of(backend.param); })

inline Expected expected_for(const Problem& problem) {
  std::vector<int32_t> all(problem.batch);
  std::iota(all.begin(), all.end(), 0);
  return expected_of(problem, kSeed, all, QueryKind::kNormal);
}

// Empty if the outputs are right.
inline std::string fault_of(const Operands& operands, const Expected& expected) {
  return judge(operands.config().geometry, operands.observe(), expected, kExactGate).fault;
}

inline testing::AssertionResult failed_with(mla_status status, mla_status expected, std::string_view words) {
  if (status == expected && std::string_view(mla_last_error()).find(words) != std::string_view::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "wanted status " << expected << " with '" << words << "', got "
                                     << status << " with '" << mla_last_error() << "'";
}

inline testing::AssertionResult rejected(mla_status status, std::string_view words) {
  return failed_with(status, MLA_ERROR_INVALID_ARGUMENT, words);
}

inline bool untouched(const GuardedBuffer& buffer) {
  return std::ranges::all_of(buffer.read<uint8_t>(), [](uint8_t byte) { return byte == 0xFF; });
}

}  // namespace mla::api_test
