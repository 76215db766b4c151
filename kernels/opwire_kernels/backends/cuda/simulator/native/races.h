// Finds uses of one value by two threads, of which one changes it, with nothing to order them.
//
// Most such races are only noted. Whether one matters is shown by a run with `flip`, in which a
// read misses the write that it races with, and of two writes the earlier one stays.
#pragma once
#include "shadow.h"

namespace races {
using order::Use;

// A hook runs before its access, so what follows from the access is done at a later hook.
struct Pending {
  char* at;
  size_t size, room;
  char* held;  // The bytes that were there.
  Shadow* shadow;
  Site site;

  void hold(Shadow& where, char* address, size_t bytes, Site from) {
    if (bytes > room) held = (char*)realloc(held, room = 2 * bytes);
    at = address, size = bytes, shadow = &where, site = from;
    memcpy(held, address, bytes);
  }
};
static Pending written, misread;
static struct { const char* at; order::Word time; } last_atomic[MAX_THREADS];
static int noted_weight;

inline Use this_use(Site site) { return {order::now, (unsigned)current, site}; }

inline bool differs(const void* one, const void* other, size_t step) {
  // With constant sizes, each of these is one comparison.
  if (step == 4) return memcmp(one, other, 4);
  return step == 2 ? memcmp(one, other, 2) : memcmp(one, other, 1);
}

static Text thread_name(Use use) {
  Text name;
  snprintf(name.text, sizeof name, "thread %d%s", (int)use.thread,
           order::in_this_block(use) ? "" : " of another block");
  return name;
}

static Text value_name(const Shadow& shadow, const char* at) {
  Text name = {"a __device__ variable"};
  if (shadow.shared()) return {"shared memory"};
  if (shadow.argument >= 0)
    snprintf(name.text, sizeof name, "flat index %zu of argument %d",
             (at - shadow.range.start) / launch->buffers[shadow.argument].element_bytes,
             shadow.argument);
  return name;
}

static const char* missing(Use other) {
  if (!order::in_this_block(other)) return "nothing to order the two blocks";
  return other.thread / WARP == current / WARP
             ? "no __syncthreads() or __syncwarp() barrier between them"
             : "no __syncthreads() barrier between them";
}

// A read that races with an atomic is often the start of a sound loop, so any other race is the
// likelier cause of a wrong result, and takes its place.
static void note(const Shadow& shadow, const char* at, const char* verb, Site site, Use other,
                 const char* other_verb, int weight) {
  if (weight <= noted_weight) return;
  noted_weight = weight;
  snprintf(launch->race, MESSAGE_BYTES, "%s: thread %d %s %s on %s, and %s %s it on %s, with %s",
           shadow.shared() ? "missing barrier, a race" : "race in global memory", current, verb,
           value_name(shadow, at).text, line_at(site).text, thread_name(other).text, other_verb,
           line_at(other.site).text, missing(other));
}

static void note_lost_update(const Shadow& shadow, const char* at, Site site, Use other) {
  if (*launch->lost_update) return;
  note_first(launch->lost_update, "race in %s memory: thread %d on %s and %s on %s both update "
             "one value (%s), with %s; use an atomic", shadow.shared() ? "shared" : "global",
             current, line_at(site).text, thread_name(other).text, line_at(other.site).text,
             shadow.shared() ? "a __shared__ variable" : value_name(shadow, at).text,
             missing(other));
}

inline bool contested(const Shadow& shadow, const Cell& cell) {
  return order::unordered(cell.write, shadow.shared(), !cell.atomic);
}

inline const char* verb_of(const Cell& cell, const Use* rival) {
  return rival == &cell.first_read && cell.first_wrote ? "writes" : "reads";
}

inline const Use* rival_read(const Shadow& shadow, const Cell& cell) {
  if (order::unordered(cell.first_read, shadow.shared(), false)) return &cell.first_read;
  return order::unordered(cell.last_read, shadow.shared(), false) ? &cell.last_read : nullptr;
}

inline void check_set(const Shadow& shadow, const Cell& cell, Site site) {
  if (shadow.shared() && !order::in_this_block(cell.write) && !*launch->unset)
    note_first(launch->unset, "%s: thread %d reads shared memory that no thread has set",
               line_at(site).text, current);
}

// The thread that has drawn the last ticket of a counter may reset it.
inline bool resets_counter(const Cell& cell) {
  auto [at, time] = last_atomic[current];
  return cell.atomic && at == written.at && time >= cell.write.time && time >= order::block_start;
}

inline void finish_write(Shadow& shadow, Cell& cell, char* at, const char* old, Site site) {
  bool racing = contested(shadow, cell) && !resets_counter(cell);
  bool changed = differs(at, old, shadow.step);
  if (changed) {
    const Use* reader = rival_read(shadow, cell);
    if (racing && reader && !cell.atomic && order::is_own(cell.last_read) &&
        cell.last_read.time >= order::last_barrier)
      note_lost_update(shadow, at, site, cell.write);
    if (racing) note(shadow, at, "writes", site, cell.write, cell.atomic ? "updates" : "writes", 2);
    if (reader && !launch->flip)
      note(shadow, at, "writes", site, *reader, verb_of(cell, reader), 2);
    if (racing && launch->flip) return (void)memcpy(at, old, shadow.step);
  }
  if (changed || !racing) memcpy(cell.before, old, shadow.step);
  cell.write = this_use(site);
  cell.atomic = false, cell.publishes = order::has_fenced();
}

__attribute__((noinline)) static void finish_write() {
  Shadow& shadow = *written.shadow;
  shadow.each(written.at, written.size, [&](Cell& cell, char* at) {
    finish_write(shadow, cell, at, written.held + (at - written.at), written.site);
  });
  written.at = nullptr;
}

inline void finish_misread() {
  if (misread.at) memcpy(misread.at, misread.held, misread.size);
  misread.at = nullptr;
}

// Before another thread runs, and before time moves on.
inline void settle() {
  finish_misread();
  if (written.at) finish_write();
}

inline void write(Shadow& shadow, char* at, size_t size, Site site) {
  written.hold(shadow, at, size, site);
}

inline void read(Shadow& shadow, char* start, size_t size, Site site) {
  shadow.each(start, size, [&](Cell& cell, char* at) {
    check_set(shadow, cell, site);
    if (contested(shadow, cell)) {
      if (differs(at, cell.before, shadow.step)) {
        note(shadow, at, "reads", site, cell.write, cell.atomic ? "updates" : "writes",
             cell.atomic ? 1 : 2);
        // Only once, so that a thread that waits for the write gets to see it.
        bool again = order::is_own(cell.last_read) && cell.last_read.time >= cell.write.time;
        if (launch->flip && !again) {
          if (!misread.at) misread.hold(shadow, start, size, site);
          memcpy(at, cell.before, shadow.step);
        }
      }
      if (cell.publishes) order::acquire();
    }
    if (!order::unordered(cell.first_read, shadow.shared(), false))
      cell.first_read = this_use(site), cell.first_wrote = false;
    cell.last_read = this_use(site);
  });
}

inline void update(Shadow& shadow, char* start, size_t size, Site site) {
  launch->used_atomics = true;
  last_atomic[current] = {start, order::now};
  shadow.each(start, size, [&](Cell& cell, char* at) {
    check_set(shadow, cell, site);
    if (cell.publishes && !order::is_own(cell.write)) order::acquire();
    bool racing = contested(shadow, cell);
    if (!launch->flip) {
      if (racing && !cell.atomic) note(shadow, at, "updates", site, cell.write, "writes", 2);
      if (const Use* reader = rival_read(shadow, cell))
        note(shadow, at, "updates", site, *reader, verb_of(cell, reader), 1 + cell.first_wrote);
    }
    cell.publishes = order::has_fenced();
    // Of atomics that race, the first is kept: a plain read must come after them all.
    if (racing && cell.atomic) return;
    if (!cell.atomic && cell.write.time) cell.first_read = cell.write, cell.first_wrote = true;
    memcpy(cell.before, at, shadow.step);
    cell.write = this_use(site), cell.atomic = true;
  });
}

static void start_launch() {
  written.at = misread.at = nullptr, noted_weight = 0;
  if (watching()) memset(last_atomic, 0, sizeof last_atomic);
}
}  // namespace races
