// Where a thread works, how it reaches memory, and how threads combine their values.

namespace ow {

// Division by `size` is a multiplication and a shift, exact for any index that is not negative.
template <typename I> struct Axis { I size, multiplier, shift; };
template <typename I, int Rank> struct Space { Axis<I> axes[Rank]; };
template <typename I, int Rank> struct Strides { I along[Rank]; };
template <typename I, int Rank> struct Position { I at[Rank]; };

template <typename I> OW_INLINE I quotient(I index, const Axis<I>& axis) {
  const Bits<I> n = index, multiplier = axis.multiplier;
  if constexpr (sizeof(I) == 8) return I((__umul64hi(n, multiplier) + n) >> axis.shift);
  else return I((__umulhi(n, multiplier) + n) >> axis.shift);
}

// The coordinates of the position that is number `index` in C order.
template <typename I, int Rank>
OW_INLINE Position<I, Rank> locate(const Space<I, Rank>& space, I index) {
  Position<I, Rank> position;
  OW_EACH(step, Rank - 1) {
    const int axis = Rank - 1 - step;
    const I rest = quotient(index, space.axes[axis]);
    position.at[axis] = index - rest * space.axes[axis].size;
    index = rest;
  }
  position.at[0] = index;
  return position;
}

// The last two axes of `tiles` count squares of 32 by 32, one for each block of 256 threads.
// A warp covers 4 by 8 of a square, so it uses whole memory sectors along either axis.
template <typename I, int Rank>
OW_INLINE Position<I, Rank> locate_in_tile(const Space<I, Rank>& tiles, int item) {
  Position<I, Rank> position = locate(tiles, I(blockIdx.x));
  position.at[Rank - 2] = position.at[Rank - 2] * 32 + I(threadIdx.x / 8);
  position.at[Rank - 1] = position.at[Rank - 1] * 32 + I(threadIdx.x % 8 + 8 * item);
  return position;
}

template <typename I, int Rank>
OW_INLINE I offset(const Position<I, Rank>& position, const Strides<I, Rank>& strides) {
  I total = 0;
  OW_EACH(axis, Rank) total += position.at[axis] * strides.along[axis];
  return total;
}

// How many of `count` ascending keys are less than `key`.
template <typename I> OW_INLINE I count_below(const long long* keys, I count, long long key) {
  I low = 0;
  while (low < count) {
    const I middle = low + (count - low) / 2;
    if (keys[middle] < key) low = middle + 1;
    else count = middle;
  }
  return low;
}

// Adjacent elements, held as the words that memory gives. Unpacking them only when they are
// used lets a thread issue all its loads before it waits for any.
template <typename T, int Count> struct Pack {
  static constexpr int bytes = sizeof(T) * Count;
  using Word = typename Unsigned<(sizeof(T) == 8 ? 8 : bytes < 4 ? bytes : 4)>::Type;
  static constexpr int per_word = sizeof(Word) / sizeof(T), per_vector = 16 / sizeof(Word);
  struct alignas(bytes < 16 ? bytes : 16) Words { Word at[Count / per_word]; } words;

  OW_INLINE T operator[](int k) const {
    const auto bits = Bits<T>(words.at[k / per_word] >> (k % per_word * 8 * sizeof(T)));
    if constexpr (same<T, bool>) return bits != 0;
    else return bit_cast<T>(bits);
  }

  // Elements must be set in order.
  OW_INLINE void set(int k, T value) {
    const Word bits = Word(Word(bit_cast<Bits<T>>(value)) << (k % per_word * 8 * sizeof(T)));
    words.at[k / per_word] = k % per_word ? Word(words.at[k / per_word] | bits) : bits;
  }
};

#ifdef __CUDACC_RTC__
// NVRTC takes the copy of an aligned struct apart, and does not always put it together again.
OW_INLINE void load16(u32* to, const void* from) {
  asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "l"(from));
}
OW_INLINE void load16(u64* to, const void* from) {
  asm volatile("ld.global.nc.v2.u64 {%0, %1}, [%2];" : "=l"(to[0]), "=l"(to[1]) : "l"(from));
}
OW_INLINE void store16(void* to, const u32* from) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
               : : "l"(to), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]));
}
OW_INLINE void store16(void* to, const u64* from) {
  asm volatile("st.global.v2.u64 [%0], {%1, %2};" : : "l"(to), "l"(from[0]), "l"(from[1]));
}
#else
struct alignas(16) Sixteen { u64 halves[2]; };
OW_INLINE void load16(void* to, const void* from) { *(Sixteen*)to = *(const Sixteen*)from; }
OW_INLINE void store16(void* to, const void* from) { load16(to, from); }
#endif

// No kernel reads a buffer that it writes, so loads may go through the read-only cache.
template <int Count, typename T> OW_INLINE Pack<T, Count> load(const T* from) {
  using P = Pack<T, Count>;
  P pack;
  if constexpr (P::bytes < 16) pack.words = *reinterpret_cast<const typename P::Words*>(from);
  else OW_EACH(k, P::bytes / 16) load16(pack.words.at + k * P::per_vector, (char*)from + 16 * k);
  return pack;
}

// One element at a time, for those that are not aligned as a pack or are `Step` apart.
template <int Count, int Step = 1, typename T> OW_INLINE Pack<T, Count> load_apart(const T* from) {
  Pack<T, Count> pack;
  OW_EACH(k, Count) pack.set(k, load<1>(from + k * Step)[0]);
  return pack;
}

template <int Count, typename T> OW_INLINE void store(T* to, const Pack<T, Count>& pack) {
  using P = Pack<T, Count>;
  if constexpr (P::bytes < 16) *reinterpret_cast<typename P::Words*>(to) = pack.words;
  else OW_EACH(k, P::bytes / 16) store16((char*)to + 16 * k, pack.words.at + k * P::per_vector);
}

// A pack of positions, which are worked out and not loaded.
template <typename T, int Step> struct Counter {
  T first;
  OW_INLINE T operator[](int k) const { return first + k * Step; }
};

// Stores `element(k)` for each k, converted, as one pack.
template <int Count, typename T, typename Element> OW_INLINE void store_each(T* to, Element element) {
  Pack<T, Count> pack;
  OW_EACH(k, Count) pack.set(k, cast<T>(element(k)));
  store(to, pack);
}

// Shared memory holds values of any type in cells of 64 bits.
template <typename T> OW_INLINE u64 to_cell(T value) { return bit_cast<Bits<T>>(value); }
template <typename T> OW_INLINE T from_cell(u64 cell) { return bit_cast<T>(Bits<T>(cell)); }

// Combines the values of the threads that share threadIdx.y, and gives each the result.
// blockDim.x is a power of two up to 32, or a multiple of 32; the block is whole warps, and all
// its threads must call this. `cells` has one entry for each warp.
template <typename T, typename Combine>
OW_INLINE T across_x(T value, u64* cells, Combine combine) {
  using Shuffled = decltype(+value);
  OW_EACH(level, 5) {
    const u32 distance = 1u << level;
    if (distance < blockDim.x) {
      value = combine(value, T(__shfl_xor_sync(0xffffffffu, Shuffled(value), distance)));
    }
  }
  const u32 warps = blockDim.x / 32;
  if (warps > 1) {
    cells += threadIdx.y * warps;
    if (threadIdx.x % 32 == 0) cells[threadIdx.x / 32] = to_cell(value);
    __syncthreads();
    value = from_cell<T>(cells[0]);
    for (u32 warp = 1; warp < warps; ++warp) value = combine(value, from_cell<T>(cells[warp]));
    __syncthreads();
  }
  return value;
}

// Likewise for the threads that share threadIdx.x, with several values each. blockDim.y is a
// power of two, and `cells` has `Count` entries for each thread.
template <typename T, int Count, typename Combine>
OW_INLINE void across_y(T (&values)[Count], u64* cells, Combine combine) {
  if (blockDim.y == 1) return;
  const u32 threads = blockDim.x * blockDim.y, mine = threadIdx.y * blockDim.x + threadIdx.x;
  OW_EACH(k, Count) cells[k * threads + mine] = to_cell(values[k]);
  __syncthreads();
  for (u32 distance = threads / 2; distance >= blockDim.x; distance /= 2) {
    if (mine < distance) {
      OW_EACH(k, Count) {
        values[k] = combine(values[k], from_cell<T>(cells[k * threads + mine + distance]));
        cells[k * threads + mine] = to_cell(values[k]);
      }
    }
    __syncthreads();
  }
  OW_EACH(k, Count) values[k] = from_cell<T>(cells[k * threads + threadIdx.x]);
  __syncthreads();
}

}  // namespace ow
