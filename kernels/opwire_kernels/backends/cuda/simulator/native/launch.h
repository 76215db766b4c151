// One launch, as Python describes it and as the rest of the runtime sees it.
#pragma once
#include <stdarg.h>
#include <stdio.h>

#include "sim_abi.h"

constexpr int MAX_THREADS = 1024, WARP = 32, MESSAGE_BYTES = 512;
constexpr size_t MAX_STATIC_SHARED = 48 << 10, MAX_SHARED = 227 << 10;

struct Range {
  const volatile char* start;
  size_t size;
  bool holds(const volatile void* at) const { return (size_t)at - (size_t)start < size; }
};

// `runtime.py` mirrors this.
struct Launch {
  const opwire_sim::Entry* entry;
  void** arguments;
  uint3 grid, block;
  unsigned shared_bytes;
  int reverse;           // Run each block's threads from last to first.
  int poison;            // The byte in unset shared memory and in undefined shuffle results.
  int buffer_count;      // -1 unless the kernel was compiled to report its memory accesses.
  const Range* buffers;  // For each argument, the global memory that may be written.
  char fault[MESSAGE_BYTES];
  char race[MESSAGE_BYTES];   // The first unordered use of shared memory. It may be harmless.
  char unset[MESSAGE_BYTES];  // The first use of an undefined value. So may that.
};

#pragma GCC visibility push(default)
extern "C" {
uint3 opwire_sim_thread_index, opwire_sim_block_index, opwire_sim_block_size, opwire_sim_grid_size;
unsigned opwire_sim_lane;
// The excess catches writes past the end, in kernels whose accesses are not watched.
alignas(1024) unsigned char opwire_sim_dynamic_shared[MAX_SHARED + 1024];
}
#pragma GCC visibility pop

static Launch* launch;
static int current;  // The running thread's number within its block.

static void note_first(char* message, const char* format, ...) {
  if (*message) return;
  va_list values;
  va_start(values, format);
  vsnprintf(message, MESSAGE_BYTES, format, values);
  va_end(values);
}
