// What vLLM 0.35 and 0.36 and SGLang 1.0.1 offer for decode attention, and how to ask them for it.
#pragma once

#include "device/device.hpp"
#include "workloads/shapes/suite.hpp"

namespace mla {

enum class Engine : uint8_t { kVllm, kSglang };
inline constexpr Names<Engine, 2> kEngines{"engine", {"vllm", "sglang"}};

struct EngineFacts {
  const char* title;
  const char* our_backend;
  std::vector<int32_t> page_sizes;  // that are worth comparing; the default comes first
  std::vector<std::string> serve;   // the model follows
  const char* page_option;
  const char* fp8_name;
};
const EngineFacts& facts_of(Engine engine);

// A layer's cache, as far as an engine's options choose it.
struct CacheLayout {
  int32_t kv_format;
  int32_t page_size;

  bool operator==(const CacheLayout&) const = default;

  bool is_fp8() const { return kv_format == MLA_KV_FP8 || kv_format == MLA_KV_FP8_FNUZ; }
};

struct EngineBackend {
  enum class Pages : uint8_t { kAny, kMultipleOf16, kMultipleOf32, kMultipleOf64, kOnly64, kReadAsPagesOf1 };

  // What it does with a 16-bit cache, or with one in fp8.
  struct Path {
    std::vector<std::string> kernels = {};  // the providers', of which one takes a shape; none is unmeasured
    std::vector<std::string> options = {};  // that make every release of the engine run those
    const char* caveat = nullptr;           // of the engine's own choice, which lacks these options
  };

  Engine engine;
  mla_op op;
  const char* name;
  std::vector<int> generations;  // NVIDIA's major compute capabilities
  Pages pages;
  bool hosts_us;  // Our backend can stand before it.
  Path wide;
  std::optional<Path> fp8;
  ParamValues (*params)(const Problem&) = nullptr;  // where the engine's are not the provider's first

  const Path& path(CacheLayout layout) const { return layout.is_fp8() ? fp8.value() : wide; }
  std::vector<std::string> kernels(CacheLayout layout) const;
};

// Whether the table has the engines' backends for this device.
bool has_known_backends(const DeviceDescription& device);

// Those that the engine allows, in its order of preference. So the first is its default.
std::vector<const EngineBackend*> allowed_backends(Engine engine, const DeviceDescription& device, int32_t op,
                                                   CacheLayout layout);

// Why our backend would leave some of the model's layers to the engine. Empty if it takes them.
std::string why_left_to_engine(Engine engine, const DeviceDescription& device, const Stack& model,
                               CacheLayout layout);

struct Deployment {
  std::string name;  // of the model, as the engine is given it
  Stack model;
  CacheLayout layout;
  const EngineBackend* backend;  // null for ours
  bool is_format_fixed;          // by the user, so that the checkpoint's own has not been read
};

// The command that starts it.
std::vector<std::string> serve_words(Engine engine, const DeviceDescription& device, const Deployment& what);

}  // namespace mla
