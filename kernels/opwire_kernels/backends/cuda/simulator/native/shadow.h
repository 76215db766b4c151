// What is remembered of each few bytes of memory that threads share.
#pragma once
#include <string.h>
#include <sys/mman.h>

#include "order.h"

struct Cell {
  order::Use write, first_read, last_read;
  unsigned char before[4];  // What a thread that had not seen `write` would read.
  bool atomic;              // Whether `write` was.
  bool first_wrote;         // Whether `first_read` is really the plain write before some atomics.
  bool publishes;           // Whether it came after a fence.
};

// A cell stands for 4 bytes until the kernel uses fewer at once.
struct Shadow {
  // Cells take memory only when they are touched. This many take 512 MiB.
  static constexpr size_t MOST_CELLS = 1 << 24;
  static constexpr int SHARED = -1, VARIABLES = -2;

  Range range;
  int argument;  // Its position, or one of the two above.
  size_t step, count;
  Cell* cells;

  bool shared() const { return argument == SHARED; }

  void open(Range watched, int whose) { *this = {watched, whose, 4, 0, nullptr}; }

  void close() {
    if (cells) munmap(cells, count * sizeof(Cell));
    cells = nullptr;
  }

  // Calls `visit(cell, address)` for each cell of an access.
  template <class Visit> void each(char* at, size_t size, Visit visit) {
    size_t offset = at - range.start;
    if (!cells || (offset | size) & (step - 1)) refine(offset | size);
    size_t first = offset >> step / 2, end = (offset + size) >> step / 2;
    for (size_t i = first; i < end && i < count; ++i) visit(cells[i], range.start + i * step);
  }

 private:
  __attribute__((noinline)) void refine(size_t bits) {
    Shadow coarse = *this;
    while (bits & (step - 1)) step /= 2;
    count = range.size / step < MOST_CELLS ? range.size / step + 1 : MOST_CELLS;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    cells = (Cell*)mmap(nullptr, count * sizeof(Cell), PROT_READ | PROT_WRITE, flags, -1, 0);
    if (cells == MAP_FAILED) {
      *this = coarse;
      report(launch->fault, 0, 0, "the simulator has no memory to look for races in");
    }
#ifdef MADV_HUGEPAGE
    madvise(cells, count * sizeof(Cell), MADV_HUGEPAGE);
#endif
    for (size_t i = 0; coarse.cells && i < count; ++i) {
      const Cell& whole = coarse.cells[i * step / coarse.step];
      if (!whole.write.time && !whole.last_read.time) continue;
      cells[i] = whole;
      memcpy(cells[i].before, whole.before + i * step % coarse.step, step);
    }
    coarse.close();
  }
};
