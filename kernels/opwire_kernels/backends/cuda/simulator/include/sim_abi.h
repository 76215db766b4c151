// What the simulator's runtime and the compiled kernels know of each other.
#pragma once

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

struct uint3 { unsigned x, y, z; };

namespace opwire_sim {
typedef unsigned long long Word;
enum WarpOperation { SHUFFLE, BALLOT, MATCH, CONVERGE };
enum Access { READ, WRITE, ATOMIC };
constexpr int LINE_BITS = (1 << 20) - 1;
enum Rounding { NEAREST, TO_ZERO, DOWN, UP };

// One kernel of a compiled unit. `runtime.py` mirrors the first field.
struct Entry {
  const unsigned* sizes;  // Of each parameter, then 0.
  void (*invoke)(const Entry*, void** arguments);
  const void* kernel;  // Points to the pointer to the kernel.
  void* (*shared)();   // An address within the unit's static shared memory.
};
}  // namespace opwire_sim

#pragma GCC visibility push(default)
extern "C" {
extern unsigned char opwire_sim_dynamic_shared[];
// Waits for the whole block, and counts the threads whose predicate is true. `name` is the
// barrier's line, under a number that tells it from others on that line.
int opwire_sim_barrier(int predicate, int name);
opwire_sim::Word opwire_sim_warp(
    opwire_sim::WarpOperation, unsigned mask, opwire_sim::Word value, int source, int line);
// Ends the launch. The running thread's position is added to the message. `caller` is the return
// address to blame, or null for this call's own.
[[noreturn]] void opwire_sim_fault(const void* caller, int line, const char* format, ...);
void opwire_sim_access(const volatile void* address, size_t size, opwire_sim::Access,
                       const void* caller);
void opwire_sim_volatile_access(const volatile void* address, size_t size, opwire_sim::Access,
                                const void* caller);
void opwire_sim_stray_index(int index, const char* array_type, int line, const void* caller);
void opwire_sim_fence();

float opwire_sim_widen_half(unsigned short bits);
// The bits of a 16-bit float that has `fraction` bits after the point.
unsigned short opwire_sim_narrow(double value, int fraction, opwire_sim::Rounding);
// The same for a float8 type, rounded to the nearest.
unsigned char opwire_sim_narrow_byte(double value, int fraction, bool saturate);
double opwire_sim_erfcinv(double);
double opwire_sim_erfinv(double);
double opwire_sim_erfcx(double);
double opwire_sim_sinpi(double x, int quarter_turns);
}
#pragma GCC visibility pop
