// Each kernel family's hash over its sources, what they include, and the compiler with its flags. The build
// writes the definitions (cmake/HashSources.cmake). A changed hash makes the tuner measure the family afresh.
#pragma once

namespace mla {

extern const char* const kCpuBmmHash;
extern const char* const kCpuSplitkHash;
extern const char* const kCpuPersistentHash;
extern const char* const kCpuIndexerHash;
extern const char* const kCudaBmmHash;
extern const char* const kCudaMlaHash;
extern const char* const kCudaGqaHash;
extern const char* const kCudaIndexerHash;
extern const char* const kHipBmmHash;
extern const char* const kHipSplitkHash;
extern const char* const kHipPersistentHash;
extern const char* const kHipIndexerHash;

}  // namespace mla
