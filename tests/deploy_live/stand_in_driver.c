/* Stands in for libcuda.so.1. It counts the calls of cuInit, and finds no GPU. */

#include <string.h>

enum { NO_DEVICE = 100, VERSION = 13000 };

int starts;

int cuInit(unsigned flags) {
    starts++;
    return NO_DEVICE;
}

int cuDriverGetVersion(int* version) {
    *version = VERSION;
    return 0;
}

static int refuse(void) { return NO_DEVICE; }

int cuGetErrorString(int status, const char** text) {
    *text = "this driver is a stand-in";
    return 0;
}

/* The CUDA runtime asks for every other function through this one. */
int cuGetProcAddress_v2(const char* name, void** found, int version, long flags, int* status) {
    *found = !strcmp(name, "cuInit")               ? (void*)cuInit
             : !strcmp(name, "cuDriverGetVersion") ? (void*)cuDriverGetVersion
             : !strcmp(name, "cuGetProcAddress")   ? (void*)cuGetProcAddress_v2
                                                   : (void*)refuse;
    if (status) *status = 0;
    return 0;
}
