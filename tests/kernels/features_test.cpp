#include <gtest/gtest.h>

#include "base/error.hpp"
#include "kernels/catalog.hpp"

namespace mla {
namespace {

TEST(Features, AKernelThatNamesNoneIsNotEvenAskedAboutALaterField) {
  static int questions = 0;
  const Kernel kernel(
      {.name = "old",
       .candidates = [](const mla_config*, int32_t, mla_candidate_sink, void*) { ++questions; },
       .supports =
           [](const mla_config*, mla_reason*) {
             ++questions;
             return MLA_OK;
           }},
      "");
  const mla_config chunked{.geometry = {.chunk = 3}};
  EXPECT_EQ(kernel.propose(chunked, {}, false).refusal, "does not support chunk");
  EXPECT_EQ(kernel.unsupported(chunked), "does not support chunk");
  EXPECT_EQ(questions, 0);
  EXPECT_EQ(kernel.unsupported({.geometry = {.window = 3}}), std::nullopt);
}

TEST(Binding, AStoredRouteMayLackAParameterButMayNotNameAnother) {
  const Kernel& kernel = *find_kernel(built_in_kernels(), "persistent_cpu");
  const std::string first = kernel.params().front().name;
  mla_config config{};
  kernel.bind({{first, 3}}, config);
  EXPECT_EQ(config.params[0], 3);
  EXPECT_EQ(config.params[1], kernel.params()[1].min);
  EXPECT_THROW(kernel.bind({{first, 3}, {"other", 1}}, config), Error);
}

}  // namespace
}  // namespace mla
