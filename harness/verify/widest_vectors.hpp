// Compiles a function for each width of vectors, and runs the widest that the processor has.
#pragma once

#if !defined(__x86_64__) || defined(__clang__)  // Clang refuses to clone a flattened function.
#define MLA_WIDEST_VECTORS
#elif __GNUC__ < 12  // It cannot choose by level.
#define MLA_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define MLA_WIDEST_VECTORS __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#endif
