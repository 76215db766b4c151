// How threads cooperate: barriers, warp functions and atomics.
#pragma once

inline void __syncthreads(OPWIRE_SIM_LINE) { opwire_sim_barrier(0, line); }
inline int __syncthreads_count(int vote, OPWIRE_SIM_LINE) { return opwire_sim_barrier(vote, line); }
inline int __syncthreads_or(int vote, OPWIRE_SIM_LINE) { return !!opwire_sim_barrier(vote, line); }
inline int __syncthreads_and(int vote, OPWIRE_SIM_LINE) { return !opwire_sim_barrier(!vote, line); }
// Two on one line, or on the same line of two files, are not the same barrier.
#define __syncthreads() __syncthreads(__COUNTER__ % 2048 << 20 | __LINE__)
inline void __threadfence() { opwire_sim_fence(); }
inline void __threadfence_block() { opwire_sim_fence(); }
inline void __threadfence_system() { opwire_sim_fence(); }
inline void __nanosleep(unsigned) {}
typedef long clock_t;
OPWIRE_SIM_UNCHECKED inline long long clock64() { static long long ticks; return ++ticks; }
inline long clock() { return clock64(); }

inline unsigned __ballot_sync(unsigned mask, int vote, OPWIRE_SIM_LINE) {
  return opwire_sim_warp(opwire_sim::BALLOT, mask, vote != 0, 0, line);
}
inline void __syncwarp(unsigned mask = ~0u, OPWIRE_SIM_LINE) { __ballot_sync(mask, 0, line); }
inline int __any_sync(unsigned mask, int vote, OPWIRE_SIM_LINE) {
  return !!__ballot_sync(mask, vote, line);
}
inline int __all_sync(unsigned mask, int vote, OPWIRE_SIM_LINE) {
  return !__ballot_sync(mask, !vote, line);
}
inline int __uni_sync(unsigned mask, int vote, OPWIRE_SIM_LINE) {
  return __all_sync(mask, vote, line) | !__any_sync(mask, vote, line);
}
inline unsigned __activemask(OPWIRE_SIM_LINE) {
  return opwire_sim_warp(opwire_sim::CONVERGE, 0, 0, 0, line);
}
template <class T> unsigned __match_any_sync(unsigned mask, T value, OPWIRE_SIM_LINE) {
  auto word = opwire_sim::bits_as<opwire_sim::Word>(+value);
  return opwire_sim_warp(opwire_sim::MATCH, mask, word, 0, line);
}
template <class T> unsigned __match_all_sync(unsigned mask, T value, int* same, OPWIRE_SIM_LINE) {
  *same = __match_any_sync(mask, value, line) == __ballot_sync(mask, 1, line);
  return *same ? mask : 0;
}

namespace opwire_sim {
template <class T> OPWIRE_SIM_INLINE T shuffle(unsigned mask, T value, int source, int line) {
  return bits_as<T>(opwire_sim_warp(SHUFFLE, mask, bits_as<Word>(value), source, line));
}
}  // namespace opwire_sim

#ifdef OPWIRE_SIM_WATCH
#define OPWIRE_SIM_SHUFFLER inline
#else
#define OPWIRE_SIM_SHUFFLER OPWIRE_SIM_UNCHECKED inline
#endif

// Overloads as in CUDA, not templates, so that the same arguments promote or fail to compile.
#define OPWIRE_SIM_SHUFFLE(T, name, Operand, source)                                       \
  OPWIRE_SIM_SHUFFLER T name(                                                              \
      unsigned mask, T value, Operand operand, int width = 32, OPWIRE_SIM_LINE) {          \
    int lane = opwire_sim_lane, first = lane & -width, by = operand & 31;                  \
    return opwire_sim::shuffle(mask, value, source, line);                                 \
  }
#define OPWIRE_SIM_SHUFFLES(T)                                                                 \
  OPWIRE_SIM_SHUFFLE(T, __shfl_sync, int, first | (by & (width - 1)))                          \
  OPWIRE_SIM_SHUFFLE(T, __shfl_up_sync, unsigned, lane - by >= first ? lane - by : lane)       \
  OPWIRE_SIM_SHUFFLE(T, __shfl_down_sync, unsigned, lane + by < first + width ? lane + by : lane) \
  OPWIRE_SIM_SHUFFLE(T, __shfl_xor_sync, int, (lane ^ by) < first + width ? lane ^ by : lane)
OPWIRE_SIM_SHUFFLES(int) OPWIRE_SIM_SHUFFLES(unsigned)
OPWIRE_SIM_SHUFFLES(long) OPWIRE_SIM_SHUFFLES(unsigned long)
OPWIRE_SIM_SHUFFLES(long long) OPWIRE_SIM_SHUFFLES(unsigned long long)
OPWIRE_SIM_SHUFFLES(float) OPWIRE_SIM_SHUFFLES(double)

#define OPWIRE_SIM_REDUCE(T, name, combined)                               \
  inline T name(unsigned mask, T value, OPWIRE_SIM_LINE) {                 \
    unsigned lanes = __ballot_sync(mask, 1, line);                         \
    T a = opwire_sim::shuffle(mask, value, __ffs(lanes) - 1, line);        \
    while (lanes &= lanes - 1) {                                           \
      T b = opwire_sim::shuffle(mask, value, __ffs(lanes) - 1, line);      \
      a = combined;                                                        \
    }                                                                      \
    return a;                                                              \
  }
#define OPWIRE_SIM_ORDERED_REDUCES(T)                   \
  OPWIRE_SIM_REDUCE(T, __reduce_add_sync, a + b)        \
  OPWIRE_SIM_REDUCE(T, __reduce_min_sync, min(a, b))    \
  OPWIRE_SIM_REDUCE(T, __reduce_max_sync, max(a, b))
OPWIRE_SIM_ORDERED_REDUCES(int) OPWIRE_SIM_ORDERED_REDUCES(unsigned)
OPWIRE_SIM_REDUCE(unsigned, __reduce_and_sync, a & b)
OPWIRE_SIM_REDUCE(unsigned, __reduce_or_sync, a | b)
OPWIRE_SIM_REDUCE(unsigned, __reduce_xor_sync, a ^ b)

// One thread runs at a time, so a plain update is atomic. The runtime is told that it is one, and
// not of its read and its write.
namespace opwire_sim {
template <class T> __attribute__((no_sanitize("thread"), noinline)) T fetch(T* at) {
  OPWIRE_SIM_TELL(at, sizeof *at, ATOMIC);
  return *at;
}
template <class T> OPWIRE_SIM_UNCHECKED __attribute__((noinline)) void put(T* at, T value) {
  *at = value;
}
}  // namespace opwire_sim
#define OPWIRE_SIM_UPDATE(name, T, updated, ...) \
  inline T name(T* at, __VA_ARGS__) {            \
    T old = opwire_sim::fetch(at);               \
    opwire_sim::put<T>(at, updated);             \
    return old;                                  \
  }
#define OPWIRE_SIM_ATOMIC(name, T, updated) OPWIRE_SIM_UPDATE(name, T, updated, T value)
#define OPWIRE_SIM_SWAP(T) \
  OPWIRE_SIM_UPDATE(atomicCAS, T, old == expected ? value : old, T expected, T value)
#define OPWIRE_SIM_ORDERED_ATOMICS(T) \
  OPWIRE_SIM_ATOMIC(atomicMin, T, min(old, value)) OPWIRE_SIM_ATOMIC(atomicMax, T, max(old, value))
#define OPWIRE_SIM_INTEGER_ATOMICS(T)                                                       \
  OPWIRE_SIM_ATOMIC(atomicAdd, T, old + value) OPWIRE_SIM_ATOMIC(atomicExch, T, value)      \
  OPWIRE_SIM_ATOMIC(atomicAnd, T, old & value) OPWIRE_SIM_ATOMIC(atomicOr, T, old | value)  \
  OPWIRE_SIM_ATOMIC(atomicXor, T, old ^ value) OPWIRE_SIM_ORDERED_ATOMICS(T) OPWIRE_SIM_SWAP(T)
OPWIRE_SIM_INTEGER_ATOMICS(int) OPWIRE_SIM_INTEGER_ATOMICS(unsigned)
OPWIRE_SIM_INTEGER_ATOMICS(unsigned long long) OPWIRE_SIM_ORDERED_ATOMICS(long long)
OPWIRE_SIM_SWAP(unsigned short)
OPWIRE_SIM_ATOMIC(atomicSub, int, old - value) OPWIRE_SIM_ATOMIC(atomicSub, unsigned, old - value)
OPWIRE_SIM_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
OPWIRE_SIM_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
OPWIRE_SIM_ATOMIC(atomicAdd, float, old + value) OPWIRE_SIM_ATOMIC(atomicAdd, double, old + value)
OPWIRE_SIM_ATOMIC(atomicExch, float, value)
#define atomicAdd_block atomicAdd
#define atomicAdd_system atomicAdd
#define atomicSub_block atomicSub
#define atomicSub_system atomicSub
#define atomicMin_block atomicMin
#define atomicMin_system atomicMin
#define atomicMax_block atomicMax
#define atomicMax_system atomicMax
#define atomicInc_block atomicInc
#define atomicInc_system atomicInc
#define atomicDec_block atomicDec
#define atomicDec_system atomicDec
#define atomicAnd_block atomicAnd
#define atomicAnd_system atomicAnd
#define atomicOr_block atomicOr
#define atomicOr_system atomicOr
#define atomicXor_block atomicXor
#define atomicXor_system atomicXor
#define atomicExch_block atomicExch
#define atomicExch_system atomicExch
#define atomicCAS_block atomicCAS
#define atomicCAS_system atomicCAS
