// A machine with AMD cards, made of the host's memory and threads. It offers the functions of HIP and
// rocBLAS, so the code that launches kernels cannot tell it from a real one.
#pragma once

#include <string>
#include <vector>

#include "device/hip/api.hpp"

namespace mla::hip::emulator {

// Those whose meaning on a real card has not been seen.
enum class Instruction : uint8_t {
  kNone,
  kMfmaBf16,
  kMfmaFp16,
  kMfmaFp8,
  kFromFp4,
  kFromFp8,
  kFromFp16,
  kToBf16,
  kToFp16,
  kToFp8,
  kShuffle,
  kWideMfmaFp8,
  kTransposeHalves,
  kTransposeBytes,
  kDirectLoad,
  kNarrowDirectLoad
};

// Tests change these, to see other machines and faults.
struct Machine {
  std::vector<std::string> cards{"any"};  // each one's architecture, like "gfx942"
  std::string name = "AMD wave emulator (gfx942 and gfx950)";
  int version = 70000000;
  Instruction broken = Instruction::kNone;
  int removed_barrier = -1;  // counts the places in a kernel that have one, in the order of reaching them
  int late_loads = 0;        // how many more direct loads a wait leaves pending than it should
  std::string idle_kernel;   // is accepted but not run
};

inline Machine machine;

// A function of the runtime by name, or null.
void* symbol(const char* name);

}  // namespace mla::hip::emulator
