// Linked into mla-tune in place of open_device, it makes the CPU pose as three cards: two alike, and one of
// another kind. A card does not open while the working folder holds a file named card-N-is-lost. With
// one named cards-are-hopper, they have that architecture's number.
#include <filesystem>

#include "base/error.hpp"
#include "device/backends.hpp"

namespace mla {

std::unique_ptr<Device> open_posing_device(mla_backend backend,
                                           int index) __asm__("__wrap__ZN3mla11open_deviceE11mla_backendi");

std::unique_ptr<Device> open_posing_device(mla_backend /*backend*/, int index) {
  if (index > 2 || std::filesystem::exists(fmt::format("card-{}-is-lost", index)))
    fail(MLA_ERROR_DEVICE, "no card {}", index);
  DeviceDescription card = describe_cpu();
  card.info.index = index;
  card.name = index < 2 ? "Card A" : "Card B";
  if (std::filesystem::exists("cards-are-hopper")) card.info.arch = 90;
  return open_cpu(card);
}

}  // namespace mla
