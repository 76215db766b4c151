// The simulator's CUB: its operators, and its reductions and scans of a warp.
#pragma once
#include "sim_cuda_std.h"
#include "sim_lanes.h"

#define CUB_VERSION 200800
#define CUB_PTX_WARP_THREADS 32

namespace cub {
struct NullType {};
template <class K, class V> struct KeyValuePair {
  typedef K Key;
  typedef V Value;
  K key;
  V value;
  KeyValuePair() = default;
  KeyValuePair(const K& key, const V& value) : key(key), value(value) {}
};

typedef cuda::std::plus<> Sum;
typedef cuda::maximum<> Max;
typedef cuda::minimum<> Min;
#define OPWIRE_SIM_BEST(name, beats)                                                \
  struct name {                                                                     \
    template <class Pair> Pair operator()(const Pair& a, const Pair& b) const {     \
      return b.value beats a.value || (a.value == b.value && b.key < a.key) ? b : a; \
    }                                                                               \
  };
OPWIRE_SIM_BEST(ArgMax, >) OPWIRE_SIM_BEST(ArgMin, <)

inline unsigned LaneId() { return opwire_sim_lane; }

template <class T, int Width = 32, int = 0> struct WarpReduce {
  struct TempStorage {};
  explicit WarpReduce(TempStorage&) {}
  template <class Combine> T Reduce(T value, Combine combine, int valid = Width) {
    return opwire_sim::Lanes::around(Width).total(value, combine, valid, 0);
  }
  T Sum(T value, int valid = Width) { return Reduce(value, cub::Sum(), valid); }
};

template <class T, int Width = 32, int = 0> struct WarpScan {
  struct TempStorage {};
  explicit WarpScan(TempStorage&) {}
  T Broadcast(T value, unsigned rank) { return lanes().from(rank, value, 0); }

  template <class Combine> void InclusiveScan(T value, T& out, Combine combine) {
    out = lanes().scan(value, combine, 0);
  }
  template <class Combine> void InclusiveScan(T value, T& out, Combine combine, T& total) {
    InclusiveScan(value, out, combine);
    total = Broadcast(out, Width - 1);
  }
  // As in CUB, with no first value the first lane's result is not defined.
  template <class Combine> void Scan(T value, T& inclusive, T& exclusive, Combine combine) {
    InclusiveScan(value, inclusive, combine);
    exclusive = lanes().from(lanes().rank() - 1, inclusive, 0);
  }
  template <class Combine>
  void Scan(T value, T& inclusive, T& exclusive, T first, Combine combine) {
    Scan(value, inclusive, exclusive, combine);
    inclusive = combine(first, inclusive);
    exclusive = lanes().rank() ? T(combine(first, exclusive)) : first;
  }
  template <class Combine> void ExclusiveScan(T value, T& out, Combine combine) {
    Scan(value, value, out, combine);
  }
  template <class Combine> void ExclusiveScan(T value, T& out, Combine combine, T& total) {
    Scan(value, value, out, combine);
    total = Broadcast(value, Width - 1);
  }
  template <class Combine> void ExclusiveScan(T value, T& out, T first, Combine combine) {
    Scan(value, value, out, first, combine);
  }
  template <class Combine> void ExclusiveScan(T value, T& out, T first, Combine combine, T& total) {
    ExclusiveScan(value, out, combine, total);
    out = lanes().rank() ? T(combine(first, out)) : first;
  }
  void InclusiveSum(T value, T& out) { InclusiveScan(value, out, Sum()); }
  void InclusiveSum(T value, T& out, T& total) { InclusiveScan(value, out, Sum(), total); }
  void ExclusiveSum(T value, T& out) { ExclusiveScan(value, out, T{}, Sum()); }
  void ExclusiveSum(T value, T& out, T& total) { ExclusiveScan(value, out, T{}, Sum(), total); }

 private:
  static opwire_sim::Lanes lanes() { return opwire_sim::Lanes::around(Width); }
};
}  // namespace cub
