// Which earlier uses of memory the running thread is sure to come after.
#pragma once
#include <stdlib.h>

#include "launch.h"

namespace order {
using opwire_sim::Word;

// Time moves on at each synchronisation, and is 0 for no use at all.
struct Use { Word time : 34, thread : 10, site : SITE_BITS; };

static Word now, block_start, last_barrier, last_warp_meeting[MAX_THREADS / WARP];

// A block publishes what it has written with a fence and then a write that others look at, such
// as a flag, a counter or a lock. A block that has seen such a write has acquired all that came
// before. Who saw whose is not tracked, so this errs on the side of silence.
struct Stretch { Word start, end; };
static Stretch* fenced;  // For each block that has a fence, the time up to its last.
static size_t fenced_count, fenced_room;
static Word acquired;

inline bool has_fenced() { return fenced_count && fenced[fenced_count - 1].start == block_start; }
inline void acquire() { acquired = ++now; }

static void fence() {
  if (!has_fenced()) {
    if (fenced_count == fenced_room)
      fenced = (Stretch*)realloc(fenced, (fenced_room = 2 * fenced_room + 64) * sizeof *fenced);
    fenced[fenced_count++].start = block_start;
  }
  fenced[fenced_count - 1].end = ++now;
}

static bool was_fenced(Word time) {
  size_t low = 0, high = fenced_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (fenced[middle].end <= time) low = middle + 1;
    else high = middle;
  }
  return low < fenced_count && fenced[low].start <= time;
}

inline bool in_this_block(Use use) { return use.time >= block_start; }
inline bool is_own(Use use) { return in_this_block(use) && use.thread == current; }

// Each block has shared memory of its own, so there the uses of earlier blocks do not count.
inline bool unordered(Use use, bool shared, bool plain_write) {
  if (in_this_block(use)) {
    if (use.time < last_barrier || use.thread == current) return false;
    if (use.thread / WARP == current / WARP && use.time < last_warp_meeting[current / WARP])
      return false;
  } else if (shared || !use.time) {
    return false;
  }
  return use.time >= acquired || (plain_write && !was_fenced(use.time));
}

static void start_launch() {
  now = fenced_count = 0;
  for (Word& time : last_warp_meeting) time = 0;
}

inline void start_block() {
  block_start = last_barrier = ++now;
  acquired = 0;
}
}  // namespace order
