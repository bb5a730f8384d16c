#include "leaderboard/worker/nvrtc.hpp"

#include <array>
#include <cstdlib>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/shared_library.hpp"

namespace mla {
namespace {

namespace fs = std::filesystem;

// NVRTC has no C library, and types.h needs these two.
constexpr std::array kHeaderNames{"stddef.h", "stdint.h"};
constexpr std::array kHeaders{"",
                              "#pragma once\n"
                              "typedef signed char int8_t; typedef unsigned char uint8_t;\n"
                              "typedef short int16_t; typedef unsigned short uint16_t;\n"
                              "typedef int int32_t; typedef unsigned uint32_t;\n"
                              "typedef long int64_t; typedef unsigned long uint64_t;\n"};

SharedLibrary open_nvrtc() {
  if (const char* given = std::getenv("MLA_NVRTC")) return SharedLibrary{given};
  for (const fs::path& home : cuda_homes()) {
    if (fs::exists(home / "lib64/libnvrtc.so")) return SharedLibrary{home / "lib64/libnvrtc.so"};
  }
  return SharedLibrary{"libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"};
}

}  // namespace

std::vector<fs::path> cuda_homes() {
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* home = std::getenv(variable); home != nullptr && *home != '\0') return {home};
  }
  return {"/usr/local/cuda", "/opt/cuda"};
}

// Its few functions are declared here, so that building this needs no toolkit.
std::string compile_with_nvrtc(const fs::path& source, const std::vector<std::string>& options) {
  using Program = void*;
  using Texts = const char* const*;
  constexpr size_t kMostLogBytes = 2000;
  const SharedLibrary nvrtc = open_nvrtc();
  const std::string text = read_text_file(source, 64 << 20);
  Program program = nullptr;
  if (nvrtc.function<int(Program*, const char*, const char*, int, Texts, Texts)>("nvrtcCreateProgram")(
          &program, text.c_str(), source.c_str(), kHeaders.size(), kHeaders.data(), kHeaderNames.data()) != 0)
    fail(MLA_ERROR_INTERNAL, "NVRTC cannot start");
  std::vector<const char*> words;
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());
  const bool compiled = nvrtc.function<int(Program, int, Texts)>("nvrtcCompileProgram")(
                            program, static_cast<int>(words.size()), words.data()) == 0;

  size_t bytes = 1;  // with the closing zero
  nvrtc.function<int(Program, size_t*)>(compiled ? "nvrtcGetPTXSize" : "nvrtcGetProgramLogSize")(program,
                                                                                                 &bytes);
  std::string result(bytes, '\0');
  nvrtc.function<int(Program, char*)>(compiled ? "nvrtcGetPTX" : "nvrtcGetProgramLog")(program,
                                                                                       result.data());
  nvrtc.function<int(Program*)>("nvrtcDestroyProgram")(&program);
  result.erase(result.find_last_not_of('\0') + 1);
  if (!compiled) reject("{}", result.substr(0, kMostLogBytes));
  return result;
}

}  // namespace mla
