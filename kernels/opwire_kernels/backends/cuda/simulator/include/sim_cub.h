// The simulator's CUB: the reductions and scans of a block, and its loads and stores.
//
// They keep to CUB's promises and no more. Only thread 0 gets a reduction's result, and reusing
// the temporary storage with no barrier in between is a race. Every algorithm is the same here.
#pragma once
#include "sim_cub_warp.h"

namespace cub {
enum BlockReduceAlgorithm {
  BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS
};
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };
enum BlockLoadAlgorithm {
  BLOCK_LOAD_DIRECT, BLOCK_LOAD_STRIPED, BLOCK_LOAD_VECTORIZE, BLOCK_LOAD_TRANSPOSE,
  BLOCK_LOAD_WARP_TRANSPOSE, BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED
};
enum BlockStoreAlgorithm {
  BLOCK_STORE_DIRECT, BLOCK_STORE_STRIPED, BLOCK_STORE_VECTORIZE, BLOCK_STORE_TRANSPOSE,
  BLOCK_STORE_WARP_TRANSPOSE, BLOCK_STORE_WARP_TRANSPOSE_TIMESLICED
};

// A value for each warp, and one more.
template <class T, int Threads> struct OpwireBlock {
  static constexpr int WARPS = (Threads + 31) / 32;
  struct TempStorage { alignas(T) unsigned char bytes[(WARPS + 1) * sizeof(T)]; };
  explicit OpwireBlock(TempStorage& storage) : slots((T*)storage.bytes) {}
  OpwireBlock() {
    __shared__ TempStorage own;
    slots = (T*)own.bytes;
  }

 protected:
  T* slots;
  int rank = opwire_sim::rank_in_block(), warp = rank / 32;
  opwire_sim::Lanes lanes = {warp < Threads / 32 ? ~0u : (1u << Threads % 32) - 1};

  template <int N, class Combine> static T fold(const T (&items)[N], Combine combine) {
    T total = items[0];
    for (int i = 1; i < N; ++i) total = combine(total, items[i]);
    return total;
  }
};

template <class T, int X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1,
          int = 0>
struct BlockReduce : OpwireBlock<T, X * Y * Z> {
  using OpwireBlock<T, X * Y * Z>::OpwireBlock;

  template <class Combine> T Reduce(T value, Combine combine, int valid = X * Y * Z) {
    value = this->lanes.total(value, combine, valid - 32 * this->warp, 0);
    if (this->rank % 32 == 0) this->slots[this->warp] = value;
    __syncthreads();
    for (int other = 1; !this->rank && other < this->WARPS && 32 * other < valid; ++other)
      value = combine(value, this->slots[other]);
    return value;
  }
  template <int N, class Combine> T Reduce(T (&items)[N], Combine combine) {
    return Reduce(this->fold(items, combine), combine);
  }
  T Sum(T value, int valid = X * Y * Z) { return Reduce(value, cub::Sum(), valid); }
  template <int N> T Sum(T (&items)[N]) { return Reduce(items, cub::Sum()); }
};

// Each scan takes one value or an array of them for a thread, and may end in a place for the
// block's total, or in a callback that turns the total into the value to start from.
template <class T, int X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1, int = 0>
class BlockScan : public OpwireBlock<T, X * Y * Z> {
  struct Start { T value; bool known; };

  template <class Combine> static Start then(Start start, T value, Combine combine) {
    return {start.known ? T(combine(start.value, value)) : value, true};
  }
  void finish(T, Start&) {}
  void finish(T total, Start&, T& out) { out = total; }
  template <class Callback> void finish(T total, Start& start, Callback& callback) {
    if (this->warp == 0) {
      T first = callback(total);
      if (this->rank == 0) this->slots[this->WARPS] = first;
    }
    __syncthreads();
    start = {this->slots[this->WARPS], true};
  }

  template <int N, class Combine, class... End>
  void scan(bool inclusive, T (&in)[N], T (&out)[N], Start start, Combine combine, End&... end) {
    int lane = this->rank % 32;
    T own = this->lanes.scan(this->fold(in, combine), combine, 0);
    T lanes_before = this->lanes.from(lane - 1, own, 0);
    if (lane == this->lanes.count() - 1) this->slots[this->warp] = own;
    __syncthreads();
    Start total = {own, false}, warps_before = total;
    for (int other = 0; other < this->WARPS; ++other) {
      if (other == this->warp) warps_before = total;
      total = then(total, this->slots[other], combine);
    }
    finish(total.value, start, end...);
    if (warps_before.known) start = then(start, warps_before.value, combine);
    if (lane) start = then(start, lanes_before, combine);
    for (int i = 0; i < N; ++i) {
      Start next = then(start, in[i], combine);
      out[i] = inclusive ? next.value : start.value;
      start = next;
    }
  }
  template <class... Rest> void scan(bool inclusive, T value, T& out, Start start, Rest&&... rest) {
    T items[1] = {value};
    scan(inclusive, items, items, start, rest...);
    out = items[0];
  }

  // An operator can be called with two values, which tells it from a first value.
  template <class Combine> using IfOperator = decltype((*(Combine*)0)(*(T*)0, *(T*)0), 0);

 public:
  using OpwireBlock<T, X * Y * Z>::OpwireBlock;

  template <class In, class Out, class Combine, IfOperator<Combine> = 0, class... End>
  void InclusiveScan(In&& in, Out& out, Combine combine, End&... end) {
    scan(true, in, out, Start{}, combine, end...);
  }
  template <class In, class Out, class Combine, IfOperator<Combine> = 0, class... End>
  void InclusiveScan(In&& in, Out& out, T first, Combine combine, End&... end) {
    scan(true, in, out, Start{first, true}, combine, end...);
  }
  template <class In, class Out, class Combine, IfOperator<Combine> = 0, class... End>
  void ExclusiveScan(In&& in, Out& out, Combine combine, End&... end) {
    scan(false, in, out, Start{}, combine, end...);
  }
  template <class In, class Out, class Combine, IfOperator<Combine> = 0, class... End>
  void ExclusiveScan(In&& in, Out& out, T first, Combine combine, End&... end) {
    scan(false, in, out, Start{first, true}, combine, end...);
  }
  template <class In, class Out, class... End> void InclusiveSum(In&& in, Out& out, End&... end) {
    InclusiveScan(in, out, Sum(), end...);
  }
  template <class In, class Out, class... End> void ExclusiveSum(In&& in, Out& out, End&... end) {
    ExclusiveScan(in, out, T{}, Sum(), end...);
  }
};

template <int Threads, int Items, bool Striped> struct OpwireTile {
  struct TempStorage {};
  OpwireTile() {}
  explicit OpwireTile(TempStorage&) {}
  static int position(int item) {
    int rank = opwire_sim::rank_in_block();
    return Striped ? item * Threads + rank : rank * Items + item;
  }
};

template <class T, int X, int Items, BlockLoadAlgorithm How = BLOCK_LOAD_DIRECT, int Y = 1,
          int Z = 1, int = 0>
struct BlockLoad : OpwireTile<X * Y * Z, Items, How == BLOCK_LOAD_STRIPED> {
  using BlockLoad::OpwireTile::OpwireTile;
  template <class From> void Load(From from, T (&items)[Items], int valid = X * Y * Z * Items) {
    for (int i = 0; i < Items; ++i)
      if (this->position(i) < valid) items[i] = from[this->position(i)];
  }
  template <class From, class Rest> void Load(From from, T (&items)[Items], int valid, Rest rest) {
    for (T& item : items) item = rest;
    Load(from, items, valid);
  }
};

template <class T, int X, int Items, BlockStoreAlgorithm How = BLOCK_STORE_DIRECT, int Y = 1,
          int Z = 1, int = 0>
struct BlockStore : OpwireTile<X * Y * Z, Items, How == BLOCK_STORE_STRIPED> {
  using BlockStore::OpwireTile::OpwireTile;
  template <class To> void Store(To to, T (&items)[Items], int valid = X * Y * Z * Items) {
    for (int i = 0; i < Items; ++i)
      if (this->position(i) < valid) to[this->position(i)] = items[i];
  }
};
}  // namespace cub
