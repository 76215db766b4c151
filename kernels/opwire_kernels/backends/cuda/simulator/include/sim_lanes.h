// Some lanes of a warp, ranked from 0: what cooperative groups and CUB both work with.
#pragma once

namespace opwire_sim {
struct Lanes {
  unsigned mask;

  // The `width` neighbours that this lane is among.
  static Lanes around(unsigned width) {
    return {~0u >> (32 - width) << opwire_sim_lane / width * width};
  }
  int count() const { return __popc(mask); }
  int rank() const { return __popc(mask & ((1u << opwire_sim_lane) - 1)); }
  int lane_at(int rank) const {
    unsigned rest = mask;
    while (rank--) rest &= rest - 1;
    return __ffs(rest) - 1;
  }
  // Moves each lane's bit to its rank.
  unsigned by_rank(unsigned lanes) const {
    unsigned packed = 0, rank = 0;
    for (unsigned rest = mask; rest; rest &= rest - 1) packed |= !!(lanes & rest & -rest) << rank++;
    return packed;
  }

  // The value that `source` has, of any type, or this lane's own if there is no such rank.
  template <class T> T from(int source, T value, int line) const {
    int lane = source >= 0 && source < count() ? lane_at(source) : opwire_sim_lane;
    Word words[(sizeof(T) + 7) / 8] = {};
    __builtin_memcpy(words, &value, sizeof value);
    for (Word& word : words) word = opwire_sim_warp(SHUFFLE, mask, word, lane, line);
    __builtin_memcpy((void*)&value, words, sizeof value);
    return value;
  }

  // Rank 0 gets the total of the first `valid` ranks, and the others get parts of it.
  template <class T, class Combine> T total(T value, Combine combine, int valid, int line) const {
    for (int step = 1, own = rank(); step < count(); step *= 2) {
      bool has_other = own + step < valid && own + step < count();
      T other = from(has_other ? own + step : own, value, line);
      if (has_other) value = combine(value, other);
    }
    return value;
  }

  template <class T, class Combine> T scan(T value, Combine combine, int line) const {
    for (int step = 1, own = rank(); step < count(); step *= 2) {
      T other = from(own - step, value, line);
      if (own >= step) value = combine(other, value);
    }
    return value;
  }
};

inline unsigned rank_in_block() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
}  // namespace opwire_sim
