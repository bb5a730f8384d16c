#include "device/hip/api.hpp"

#include <link.h>

#include <cstdlib>
#include <cstring>
#include <vector>

#include "base/error.hpp"
#include "base/shared_library.hpp"
#include "device/hip/cards.hpp"
#include "device/unusable_gpu.hpp"

namespace mla::hip {
namespace {

#define MLA_RESOLVE(name, ...) api.name = reinterpret_cast<decltype(api.name)>(symbols(#name));

Api resolve(const Symbols& symbols) {
  Api api;
  MLA_HIP_BASIC_FUNCTIONS(MLA_RESOLVE)
  int version = 0;
  int count = 0;
  // Some releases give no version without a card.
  const bool versioned = api.hipRuntimeGetVersion(&version) == kSuccess;
  const bool too_old = versioned && version < kOldestRuntime;
  if (const Status status = api.hipGetDeviceCount(&count); status != kSuccess || count == 0) {
    fail(MLA_ERROR_DEVICE, "no AMD GPU was found ({}){}",
         status == kSuccess ? "the runtime lists none" : api.hipGetErrorString(status),
         too_old ? fmt::format(", and HIP {} is too old for one", version_text(version)) : "");
  }
  if (too_old)
    throw UnusableGpu(fmt::format("HIP {} is too old; install ROCm 6 or 7", version_text(version)));
  MLA_HIP_FUNCTIONS(MLA_RESOLVE)
  return api;
}

std::string loaded_library(const std::string& file) {
  std::pair<std::string, std::string> search{"/" + file, ""};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* context) {
        auto& [wanted, found] = *static_cast<decltype(search)*>(context);
        if (std::strstr(library->dlpi_name, wanted.c_str()) != nullptr) found = library->dlpi_name;
        return found.empty() ? 0 : 1;
      },
      &search);
  return search.second;
}

std::vector<std::string> places_of(const std::string& file, const char* override_name,
                                   std::initializer_list<int> versions) {
  if (const char* path = secure_getenv(override_name); path != nullptr && *path != '\0') return {path};
  if (const std::string path = loaded_library(file); !path.empty()) return {path};
  std::vector<std::string> places;
  if (const char* root = secure_getenv("ROCM_PATH"); root != nullptr && *root != '\0') {
    for (const int version : versions) places.push_back(fmt::format("{}/lib/{}.{}", root, file, version));
  }
  for (const int version : versions) {
    for (const char* folder : {"", "/opt/rocm/lib/"})
      places.push_back(fmt::format("{}{}.{}", folder, file, version));
  }
  return places;
}

Symbols& installed_emulator() {
  static Symbols symbols;
  return symbols;
}

}  // namespace

Symbols open_rocm_library(const char* stem, const char* override_name, std::initializer_list<int> versions) {
  const std::string file = fmt::format("lib{}.so", stem);
  const std::vector<std::string> places = places_of(file, override_name, versions);
  std::string reason = fmt::format("{} was not found; install ROCm 6 or 7, or set ROCM_PATH", file);
  for (const std::string& place : places) {
    try {
      return [library = SharedLibrary{place}](const char* name) {
        try {
          return library.function<void>(name);
        } catch (const Error& error) {
          throw Error(MLA_ERROR_DEVICE, error.what());
        }
      };
    } catch (const Error& error) {
      // A file that is there and does not load has the more useful reason.
      const bool absent = std::strstr(error.what(), (place + ": cannot open").c_str()) != nullptr;
      if (!absent || places.size() == 1) reason = error.what();
    }
  }
  throw Error(MLA_ERROR_DEVICE, reason);
}

void Api::check(Status status, const char* action) const {
  if (status == kSuccess) return;
  hipGetLastError();  // Otherwise the caller's next launch would report this error as its own.
  fail(status == kOutOfMemory ? MLA_ERROR_OUT_OF_MEMORY : MLA_ERROR_DEVICE, "{}: {}", action,
       hipGetErrorString(status));
}

void install_emulator(const Symbols& symbols) { installed_emulator() = symbols; }

const Symbols& emulator_symbols() {
  if (!installed_emulator()) fail(MLA_ERROR_DEVICE, "there is no hip device {}", kEmulatorIndex);
  return installed_emulator();
}

const Api& api_for(int index) {
  if (index == kEmulatorIndex) {
    static const Api emulated = resolve(emulator_symbols());
    return emulated;
  }
  static const Api installed = resolve(open_rocm_library("amdhip64", "MLA_HIP_LIBRARY", {7, 6, 5}));
  return installed;
}

CurrentCard::CurrentCard(int index) : api_(api_for(index)), ordinal_(index == kEmulatorIndex ? 0 : index) {
  api_.check(api_.hipGetDevice(&previous_), "reading the current GPU");
  if (previous_ != ordinal_) api_.check(api_.hipSetDevice(ordinal_), "selecting the GPU");
}

CurrentCard::~CurrentCard() {
  if (previous_ != ordinal_) api_.hipSetDevice(previous_);
}

OutsideCapture::OutsideCapture(int index) : api_(api_for(index)) {
  api_.check(api_.hipThreadExchangeStreamCaptureMode(&mode_), "relaxing the capture mode");
}

OutsideCapture::~OutsideCapture() { api_.hipThreadExchangeStreamCaptureMode(&mode_); }

}  // namespace mla::hip
