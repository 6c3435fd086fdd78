#include "probes/hosts/cuda/binding/library.h"

#include <dlfcn.h>

#include <string>

#include "probes/hosts/cuda/subscription.h"

namespace culprit::probes::cupti {
namespace {

void* open_cupti() {
  for (const char* name : {CULPRIT_CUPTI_SONAME, "libcupti.so.13", "libcupti.so.12"}) {
    if (void* loaded = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  }
  // Toolkits keep CUPTI in a folder of its own, which is seldom on the loader's path.
  for (const char* name : {CULPRIT_CUPTI_SONAME, CULPRIT_CUPTI_FOLDER "/" CULPRIT_CUPTI_SONAME,
                           "/usr/local/cuda/extras/CUPTI/lib64/" CULPRIT_CUPTI_SONAME}) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return library;
  }
  throw Unavailable(CULPRIT_CUPTI_SONAME " was not found; add its folder to LD_LIBRARY_PATH");
}

void* find_in_cupti(const char* name) {
  static void* const library = open_cupti();
  return dlsym(library, name);
}

}  // namespace

bool has_cupti_symbol(const char* name) { return find_in_cupti(name) != nullptr; }

void* cupti_symbol(const char* name) {
  if (void* symbol = find_in_cupti(name)) return symbol;
  throw Unavailable(std::string("this CUPTI has no ") + name);
}

void* driver_symbol(const char* name) {
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (void* symbol = driver != nullptr ? dlsym(driver, name) : nullptr) return symbol;
  throw Unavailable(std::string("the CUDA driver has no ") + name);
}

void check(CUptiResult result, std::string_view call) {
  if (result == CUPTI_SUCCESS) return;
  const char* name = nullptr;
  if (CULPRIT_CUPTI(cuptiGetResultString)(result, &name) != CUPTI_SUCCESS) name = "an unknown error";
  throw Unavailable(std::string(call) + " failed with " + name);
}

std::uint32_t library_version() {
  std::uint32_t version = 0;
  CULPRIT_CUPTI_CALL(cuptiGetVersion, &version);
  return version;
}

}  // namespace culprit::probes::cupti
