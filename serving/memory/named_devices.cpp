#include "serving/memory/named_devices.hpp"

#include <algorithm>

#include "workloads/traces/format.hpp"

namespace mla::serving {
namespace {

struct Listing {
  const char* name;
  int32_t memory_mib;
  int32_t units;
};

// The total that the maker's tools report for a card as it is shipped, which can be well under the size in
// its name: ECC takes a sixteenth of an L40S's 48 GiB.
constexpr std::array kListings{
    Listing{"A100-40GB", 40960, 108}, Listing{"A100", 81920, 108},       Listing{"H100-NVL", 95830, 132},
    Listing{"H100-PCIe", 81559, 114}, Listing{"H100", 81559, 132},       Listing{"H200", 143771, 132},
    Listing{"B200", 183359, 148},     Listing{"L40S", 46068, 142},       Listing{"RTX-3090", 24576, 82},
    Listing{"RTX-4090", 24564, 128},  Listing{"MI300X", 192 << 10, 304}, Listing{"MI325X", 256 << 10, 304},
    Listing{"MI355X", 288 << 10, 256}};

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
                             .memory_bytes = int64_t{listing.memory_mib} << 20};
  }
  return std::nullopt;
}

std::vector<std::string> device_names() {
  std::vector<std::string> names;
  std::ranges::transform(kListings, std::back_inserter(names), &Listing::name);
  return names;
}

}  // namespace mla::serving
