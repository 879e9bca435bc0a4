#include "gpu.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The two vendors' calls have the same arguments, and give 0 for success.
typedef struct {
  const char *library, *init, *allocate, *write, *read, *synchronize, *export;
  enum fi_hmem_iface iface;
} Vendor;

static const Vendor kVendors[] = {
    {"libcuda.so.1", "cuInit", "cuMemAlloc_v2", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2",
     "cuCtxSynchronize", "cuMemGetHandleForAddressRange", FI_HMEM_CUDA},
    {"libamdhip64.so", "hipInit", "hipMalloc", "hipMemcpyHtoD", "hipMemcpyDtoH",
     "hipDeviceSynchronize", "hipMemGetHandleForAddressRange", FI_HMEM_ROCR},
};

static const Vendor* vendor;
static void* library;

static void check(const char* call, int result) {
  if (result == 0) return;
  fprintf(stderr, "gpu_check: %s gave %d; see the vendor's manual\n", call, result);
  exit(NotRun);
}

typedef void (*Function)(void);

static Function find(const char* name) {
  void* symbol = dlsym(library, name);
  if (!symbol) {
    fprintf(stderr, "gpu_check: %s has no %s; install a newer one\n", vendor->library, name);
    exit(NotRun);
  }
  Function function = NULL;
  memcpy((void*)&function, (const void*)&symbol, sizeof function);
  return function;
}
#define FUNCTION(name, ...) ((int (*)(__VA_ARGS__))find(name))

static void enter_cuda_context(void) {
  int device = 0;
  void* context = NULL;
  check("cuDeviceGet", FUNCTION("cuDeviceGet", int*, int)(&device, 0));
  check("cuDevicePrimaryCtxRetain",
        FUNCTION("cuDevicePrimaryCtxRetain", void**, int)(&context, device));
  check("cuCtxSetCurrent", FUNCTION("cuCtxSetCurrent", void*)(context));
}

enum fi_hmem_iface gpu_open(void) {
  for (size_t i = 0; i < sizeof kVendors / sizeof *kVendors; i++) {
    vendor = &kVendors[i];
    library = dlopen(vendor->library, RTLD_NOW);
    if (!library || FUNCTION(vendor->init, unsigned)(0) != 0) continue;
    if (vendor->iface == FI_HMEM_CUDA) enter_cuda_context();
    printf("GPU 0 of %s\n", vendor->library);
    return vendor->iface;
  }
  fprintf(stderr,
          "gpu_check: neither libcuda.so.1 nor libamdhip64.so finds a GPU; run this on a node with "
          "one, with that library in LD_LIBRARY_PATH\n");
  exit(NotRun);
}

char* gpu_allocate(size_t size) {
  void* allocation = NULL;
  check(vendor->allocate, FUNCTION(vendor->allocate, void**, size_t)(&allocation, size));
  return allocation;
}

static void copy(const char* call, char* to, const char* from, size_t size) {
  check(call, FUNCTION(call, void*, const void*, size_t)(to, from, size));
  // A copy from pageable memory may return once it has been staged.
  check(vendor->synchronize, FUNCTION(vendor->synchronize, void)());
}

void gpu_write(char* to, const char* from, size_t size) { copy(vendor->write, to, from, size); }
void gpu_read(char* to, const char* from, size_t size) { copy(vendor->read, to, from, size); }

int gpu_export(char* allocation, size_t size) {
  enum { AsDmabuf = 1 };
  int fd = -1;
  if (!dlsym(library, vendor->export)) return -1;
  const int result = FUNCTION(vendor->export, void*, void*, size_t, int, unsigned long long)(
      &fd, allocation, size, AsDmabuf, 0);
  return result == 0 ? fd : -1;
}
