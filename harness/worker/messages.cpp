#include "harness/worker/messages.hpp"

namespace mla {
namespace {

template <typename T>
Json binary_json(const std::vector<T>& values) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
  return Json::binary(std::vector<uint8_t>(bytes, bytes + values.size() * sizeof(T)));
}

template <typename T>
std::vector<T> from_binary(const Json& value) {
  const auto& bytes = value.get_binary();
  std::vector<T> values(bytes.size() / sizeof(T));
  std::copy_n(bytes.begin(), values.size() * sizeof(T), reinterpret_cast<uint8_t*>(values.data()));
  return values;
}

}  // namespace

KernelInfo describe_kernel(const Kernel& kernel) {
  KernelInfo info{kernel.name(), kernel.source_hash(), kernel.backend(), kernel.precision(),
                  kernel.sized_by_capacity()};
  info.features = kernel.features().words();
  for (const mla_param& param : kernel.params()) {
    info.params.push_back({param.name, param.help == nullptr ? "" : param.help, param.min, param.max});
  }
  return info;
}

Json kernel_json(const KernelInfo& kernel) {
  Json params = Json::array();
  for (const ParamInfo& param : kernel.params) {
    params.push_back({{"name", param.name}, {"min", param.min}, {"max", param.max}, {"help", param.help}});
  }
  return {{"name", kernel.name},
          {"backend", kBackends.of(kernel.backend)},
          {"precision", kPrecisions.of(kernel.precision)},
          {"available", kernel.unavailable.empty()},
          {"reason", kernel.unavailable},
          {"sized_by_capacity", kernel.sized_by_capacity},
          {"features", kernel.features},
          {"python", kernel.in_python},
          {"hash", kernel.hash},
          {"params", params}};
}

KernelInfo kernel_from_json(const Json& object) {
  KernelInfo kernel{.name = object.at("name"),
                    .hash = object.at("hash"),
                    .backend = kBackends.parse(object.at("backend").get<std::string>()),
                    .precision = kPrecisions.parse(object.at("precision").get<std::string>()),
                    .sized_by_capacity = object.at("sized_by_capacity"),
                    .unavailable = object.at("reason"),
                    .features = object.value("features", std::vector<std::string>()),
                    .in_python = object.value("python", false)};
  for (const Json& param : object.at("params")) {
    kernel.params.push_back({param.at("name"), param.at("help"), param.at("min"), param.at("max")});
  }
  return kernel;
}

Json step_json(const mla_step& step) {
  return {step.batch, step.q_len, step.kv_capacity, step.max_kv_len, step.total_kv_len};
}

mla_step step_from_json(const Json& values) {
  return {values.at(0), values.at(1), values.at(2), values.at(3), values.at(4)};
}

Json observed_json(const Observed& observed) {
  return {{"out", binary_json(observed.out)},
          {"lse", binary_json(observed.lse)},
          {"not_finite", observed.not_finite},
          {"guards_intact", observed.guards_intact},
          {"positions", binary_json(observed.positions)},
          {"slots", binary_json(observed.slots)}};
}

Observed observed_from_json(const Json& object) {
  Observed observed{from_binary<uint16_t>(object.at("out")), from_binary<float>(object.at("lse")),
                    object.at("not_finite"), object.at("guards_intact")};
  if (!object.contains("positions")) return observed;
  observed.positions = from_binary<int32_t>(object.at("positions"));
  observed.slots = from_binary<int32_t>(object.at("slots"));
  return observed;
}

}  // namespace mla
