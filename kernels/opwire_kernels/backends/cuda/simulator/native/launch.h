// One launch, as Python describes it and as the rest of the runtime sees it.
#pragma once
#include <stdarg.h>
#include <stdio.h>

#include "sim_abi.h"

constexpr int MAX_THREADS = 1024, WARP = 32, MESSAGE_BYTES = 512;
constexpr size_t MAX_STATIC_SHARED = 48 << 10, MAX_SHARED = 227 << 10;

struct Range {
  char* start;
  size_t size;
  bool holds(const void* at) const { return (size_t)at - (size_t)start < size; }
  bool holds(const char* at, size_t bytes) const { return holds(at) && holds(at + bytes - 1); }
};

// `runtime.py` mirrors these two.
struct Buffer {
  Range data;  // It has no start if the argument is not a buffer.
  size_t element_bytes, written;
};
struct Launch {
  const opwire_sim::Entry* entry;
  void** arguments;
  uint3 grid, block;
  unsigned shared_bytes;
  int reverse;   // Run the blocks, and each block's threads, from last to first.
  int poison;    // The byte in unset shared memory and in undefined shuffle results.
  int flip;      // Give each race its other outcome, with the threads in the same order.
  int past_barriers, past_reads;  // Go on after these faults, as a GPU may.
  int lockstep;                   // A warp's lanes use volatile shared memory in step.
  int buffer_count;               // -1 unless the kernel reports its memory accesses.
  const Buffer* buffers;          // One for each argument.
  int used_atomics;               // If so, a sound result may depend on the order of the threads.
  int gave_up;                    // In reverse, a thread waited for one that had yet to run.
  // The first of each kind. Only `fault` ends the launch.
  char fault[MESSAGE_BYTES];
  char barrier[MESSAGE_BYTES];
  char read[MESSAGE_BYTES];
  char lost_update[MESSAGE_BYTES];
  char race[MESSAGE_BYTES];   // It may be harmless.
  char unset[MESSAGE_BYTES];  // So may a use of an undefined value.
};

#pragma GCC visibility push(default)
extern "C" {
uint3 opwire_sim_thread_index, opwire_sim_block_index, opwire_sim_block_size, opwire_sim_grid_size;
unsigned opwire_sim_lane;
int opwire_sim_warp_size = WARP;
// The excess catches writes past the end, in kernels whose accesses are not watched.
alignas(1024) unsigned char opwire_sim_dynamic_shared[MAX_SHARED + 1024];
}
#pragma GCC visibility pop

static Launch* launch;
static int current;       // The running thread's number within its block.
static Range unit_image;  // The kernel's code and variables.

[[noreturn]] static void return_to_host();

inline bool watching() { return launch->buffer_count >= 0; }

// A place in the kernel's code, in units of four bytes, which every call is long enough to hold.
// 0 if it is not known.
typedef unsigned Site;
constexpr int SITE_BITS = 20;
inline Site site_of(const void* return_address) {
  size_t site = ((char*)return_address - 1 - unit_image.start) / 4;
  return site >> SITE_BITS ? 0 : site;
}

struct Text { char text[MESSAGE_BYTES / 4]; };

// `lines.py` turns this mark into a file and a line, and falls back on `line`.
static Text line_at(Site site, int line = 0) {
  Text mark;
  if (watching()) snprintf(mark.text, sizeof mark, "<site %x %d>", 4 * site, line);
  else snprintf(mark.text, sizeof mark, "line %d", line);
  return mark;
}

static void note_first(char* message, const char* format, ...) {
  if (*message) return;
  va_list values;
  va_start(values, format);
  vsnprintf(message, MESSAGE_BYTES, format, values);
  va_end(values);
}

static void note_in_thread(char* message, Site site, int line, const char* format, va_list values) {
  if (*message) return;
  char what[MESSAGE_BYTES - 128];
  vsnprintf(what, sizeof what, format, values);
  uint3 block = opwire_sim_block_index, thread = opwire_sim_thread_index;
  note_first(message, "%s%s%s (block %u,%u,%u, thread %u,%u,%u)",
             site || line ? line_at(site, line).text : "", site || line ? ": " : "", what, block.x,
             block.y, block.z, thread.x, thread.y, thread.z);
}

// Notes what the running thread did, and ends the launch if `message` is its `fault`.
static void report(char* message, Site site, int line, const char* format, ...) {
  va_list values;
  va_start(values, format);
  note_in_thread(message, site, line, format, values);
  va_end(values);
  if (message == launch->fault) return_to_host();
}
