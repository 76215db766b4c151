// The simulator's cooperative groups: blocks, tiles of up to a warp, and coalesced threads.
#pragma once
#include "sim_lanes.h"

namespace cooperative_groups {
class thread_group {
 protected:
  opwire_sim::Lanes lanes_;  // None stands for the whole block.

 public:
  explicit thread_group(opwire_sim::Lanes lanes) : lanes_(lanes) {}
  opwire_sim::Lanes opwire_lanes() const { return lanes_; }
  unsigned thread_rank() const { return lanes_.mask ? lanes_.rank() : opwire_sim::rank_in_block(); }
  unsigned size() const {
    return lanes_.mask ? lanes_.count() : blockDim.x * blockDim.y * blockDim.z;
  }
  unsigned num_threads() const { return size(); }
  void sync(OPWIRE_SIM_LINE) const {
    lanes_.mask ? __syncwarp(lanes_.mask, line) : (__syncthreads)(line);
  }
};

struct thread_block : thread_group {
  explicit thread_block(opwire_sim::Lanes none) : thread_group(none) {}
  static void sync(OPWIRE_SIM_LINE) { (__syncthreads)(line); }
  static unsigned thread_rank() { return opwire_sim::rank_in_block(); }
  static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned num_threads() { return size(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};
inline thread_block this_thread_block() { return thread_block({0}); }

// Blocks run one after another, so the grid has ranks and sizes, but no barrier.
struct grid_group {
  typedef unsigned long long Count;
  static Count block_rank() {
    return (Count(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static Count num_blocks() { return Count(gridDim.x) * gridDim.y * gridDim.z; }
  static Count thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  static Count size() { return num_blocks() * thread_block::size(); }
  static Count num_threads() { return size(); }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static void sync(int = 0) __attribute__((error("only a GPU has a barrier for the whole grid")));
};
inline grid_group this_grid() { return {}; }

class coalesced_group : public thread_group {
  unsigned meta_rank_, meta_size_;

 public:
  explicit coalesced_group(opwire_sim::Lanes lanes, unsigned meta_rank = 0, unsigned meta_size = 1)
      : thread_group(lanes), meta_rank_(meta_rank), meta_size_(meta_size) {}
  unsigned meta_group_rank() const { return meta_rank_; }
  unsigned meta_group_size() const { return meta_size_; }
  template <class T> T shfl(T value, int rank, OPWIRE_SIM_LINE) const {
    return lanes_.from((unsigned)rank % size(), value, line);
  }
  template <class T> T shfl_up(T value, unsigned by, OPWIRE_SIM_LINE) const {
    return lanes_.from(thread_rank() - by, value, line);
  }
  template <class T> T shfl_down(T value, unsigned by, OPWIRE_SIM_LINE) const {
    return lanes_.from(thread_rank() + by, value, line);
  }
  int any(int vote, OPWIRE_SIM_LINE) const { return __any_sync(lanes_.mask, vote, line); }
  int all(int vote, OPWIRE_SIM_LINE) const { return __all_sync(lanes_.mask, vote, line); }
  unsigned ballot(int vote, OPWIRE_SIM_LINE) const {
    return lanes_.by_rank(__ballot_sync(lanes_.mask, vote, line));
  }
  template <class T> unsigned match_any(T value, OPWIRE_SIM_LINE) const {
    return lanes_.by_rank(__match_any_sync(lanes_.mask, value, line));
  }
  template <class T> unsigned match_all(T value, int& same, OPWIRE_SIM_LINE) const {
    return lanes_.by_rank(__match_all_sync(lanes_.mask, value, &same, line));
  }
};
inline coalesced_group coalesced_threads(OPWIRE_SIM_LINE) {
  return coalesced_group({__activemask(line)});
}

template <unsigned Size, class Parent = void> struct thread_block_tile : coalesced_group {
  static_assert(Size && !(Size & (Size - 1)), "a tile's size must be a power of 2");
  static_assert(Size <= 32, "only a GPU has tiles of more than 32 threads");
  thread_block_tile(unsigned meta_rank, unsigned meta_size)
      : coalesced_group(opwire_sim::Lanes::around(Size), meta_rank, meta_size) {}
  template <class Other>
  thread_block_tile(const thread_block_tile<Size, Other>& other) : coalesced_group(other) {}
  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
  static unsigned thread_rank() { return opwire_sim_lane % Size; }
  template <class T> T shfl_xor(T value, unsigned bits, OPWIRE_SIM_LINE) const {
    return lanes_.from(thread_rank() ^ bits, value, line);
  }
};
template <unsigned Size, class Parent>
thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  return {parent.thread_rank() / Size, (parent.size() + Size - 1) / Size};
}
inline thread_block_tile<1> this_thread() { return {0, 1}; }

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size, OPWIRE_SIM_LINE) {
  if (!size || size > 32 || size & (size - 1))
    opwire_sim_fault(0, line, "expected a tile of 1, 2, 4, 8, 16 or 32 threads, got %u", size);
  opwire_sim::Lanes whole = parent.opwire_lanes(), part = {0};
  unsigned first = parent.thread_rank() / size * size;
  for (unsigned rank = first; rank < first + size && rank < parent.size(); ++rank)
    part.mask |= 1u << (whole.mask ? whole.lane_at(rank) : rank % 32);
  return coalesced_group(part, first / size, (parent.size() + size - 1) / size);
}
template <class Label>
coalesced_group labeled_partition(const coalesced_group& parent, Label label, OPWIRE_SIM_LINE) {
  return coalesced_group({__match_any_sync(parent.opwire_lanes().mask, label, line)});
}
inline coalesced_group binary_partition(const coalesced_group& parent, bool label,
                                        OPWIRE_SIM_LINE) {
  return coalesced_group(labeled_partition(parent, label, line).opwire_lanes(), label, 2);
}

template <class Group> void sync(const Group& group, OPWIRE_SIM_LINE) { group.sync(line); }
template <class Group> auto thread_rank(const Group& group) { return group.thread_rank(); }
template <class Group> auto group_size(const Group& group) { return group.size(); }

#define OPWIRE_SIM_COMBINER(name, value) \
  template <class T> struct name { T operator()(T a, T b) const { return value; } };
OPWIRE_SIM_COMBINER(plus, a + b)
OPWIRE_SIM_COMBINER(less, b < a ? b : a) OPWIRE_SIM_COMBINER(greater, a < b ? b : a)
OPWIRE_SIM_COMBINER(bit_and, a & b) OPWIRE_SIM_COMBINER(bit_or, a | b)
OPWIRE_SIM_COMBINER(bit_xor, a ^ b)

template <unsigned Size, class Parent, class T, class Combine>
auto reduce(const thread_block_tile<Size, Parent>& tile, T value, Combine combine,
            OPWIRE_SIM_LINE) {
  decltype(combine(value, value)) total = value;
  for (unsigned bit = Size / 2; bit; bit /= 2)
    total = combine(total, tile.shfl_xor(total, bit, line));
  return total;
}
template <class T, class Combine = plus<T>>
T inclusive_scan(const coalesced_group& group, T value, Combine combine = {}, OPWIRE_SIM_LINE) {
  return group.opwire_lanes().scan(value, combine, line);
}
template <class T, class Combine = plus<T>>
T exclusive_scan(const coalesced_group& group, T value, Combine combine = {}, OPWIRE_SIM_LINE) {
  T before = group.shfl_up(inclusive_scan(group, value, combine, line), 1, line);
  return group.thread_rank() ? before : T{};
}
template <class T, class Combine>
T reduce(const coalesced_group& group, T value, Combine combine, OPWIRE_SIM_LINE) {
  return group.shfl(inclusive_scan(group, value, combine, line), group.size() - 1, line);
}
}  // namespace cooperative_groups
