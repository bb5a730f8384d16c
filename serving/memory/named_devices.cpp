#include "serving/memory/named_devices.hpp"

#include <algorithm>

#include "workloads/traces/format.hpp"

namespace mla::serving {
namespace {

struct Listing {
  const char* name;
  int32_t memory_gib;
  int32_t units;
};

constexpr std::array kListings{
    Listing{"A100-40GB", 40, 108}, Listing{"A100", 80, 108},    Listing{"H100-NVL", 94, 132},
    Listing{"H100-PCIe", 80, 114}, Listing{"H100", 80, 132},    Listing{"H200", 141, 132},
    Listing{"B200", 180, 148},     Listing{"L40S", 48, 142},    Listing{"RTX-3090", 24, 82},
    Listing{"RTX-4090", 24, 128},  Listing{"MI300X", 192, 304}, Listing{"MI325X", 256, 304},
    Listing{"MI355X", 288, 256}};

// Without what product names have around the model.
std::string model_in(const std::string& name) {
  std::string plain = plain_name(name);
  for (const std::string_view word :
       {"nvidia", "geforce", "amd", "instinct", "sxm4", "sxm5", "sxm", "80gb", "hbm3"}) {
    if (const size_t at = plain.find(word); at != std::string::npos) plain.erase(at, word.size());
  }
  return plain;
}

}  // namespace

std::optional<DeviceDescription> named_device(const std::string& name) {
  for (const Listing& listing : kListings) {
    if (model_in(name) != plain_name(listing.name)) continue;
    return DeviceDescription{.info = {.units = listing.units},
                             .name = listing.name,
                             .memory_bytes = int64_t{listing.memory_gib} << 30};
  }
  return std::nullopt;
}

std::vector<std::string> device_names() {
  std::vector<std::string> names;
  std::ranges::transform(kListings, std::back_inserter(names), &Listing::name);
  return names;
}

}  // namespace mla::serving
