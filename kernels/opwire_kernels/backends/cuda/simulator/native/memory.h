// Poisons shared memory, and judges the memory accesses that a user's kernel reports.
#pragma once
#include <string.h>
#ifdef __linux__
#include <link.h>
#endif

#include "launch.h"

namespace memory {
using namespace opwire_sim;

// `user/runners.py` leaves this much unused on both sides of each buffer.
constexpr size_t HOLE_BYTES = 64 << 20;
constexpr size_t NEARBY_BYTES = 1 << 30, NULL_BYTES = 64 << 10;

static Range fixed_shared, dynamic_shared, unit_image, stack;

// Time moves on at each synchronisation. Two uses are ordered if one that joins their threads
// lies between them.
struct Use { Word time; int thread; };
struct Cell { Use write, atomic, first_read, last_read; };
static Word now, block_start, last_barrier, last_warp_meeting[MAX_THREADS / WARP];
static Cell fixed_cells[MAX_STATIC_SHARED + 1024], dynamic_cells[MAX_SHARED];

// A write that follows an unordered read of another thread's write. Hooks run before the access,
// so whether it changed anything is seen at the next one.
static struct { const volatile char* at; size_t size; Word before; int writer, other; } update;

// Static shared memory is the unit's thread-local segment.
static void find_unit(void* anchor) {
  fixed_shared = unit_image = {};
#ifdef __linux__
  dl_iterate_phdr([](dl_phdr_info* unit, size_t, void* anchor) {
    Range local = {}, image = {(char*)unit->dlpi_addr, 0};
    for (auto* part = unit->dlpi_phdr; part < unit->dlpi_phdr + unit->dlpi_phnum; ++part) {
      if (part->p_type == PT_TLS) local = {(char*)unit->dlpi_tls_data, part->p_memsz};
      if (part->p_type == PT_LOAD) image.size = part->p_vaddr + part->p_memsz;
    }
    if (!local.holds(anchor)) return 0;
    fixed_shared = local, unit_image = image;
    return 1;
  }, anchor);
#endif
}

static void poison_shared() {
  memset((void*)fixed_shared.start, launch->poison, fixed_shared.size);
  memset(opwire_sim_dynamic_shared, launch->poison, launch->shared_bytes + 1024);
}

static bool dynamic_shared_overrun() {
  const unsigned char* excess = opwire_sim_dynamic_shared + launch->shared_bytes;
  return excess[0] != launch->poison || memcmp(excess, excess + 1, 1023);
}

static bool unordered(Use use) {
  if (use.time < last_barrier || use.thread == current) return false;
  return use.thread / WARP != current / WARP || use.time >= last_warp_meeting[current / WARP];
}

static const char* remedy(int one, int other) {
  return one / WARP == other / WARP ? "__syncthreads() or __syncwarp()" : "__syncthreads()";
}

__attribute__((noinline)) static void judge_update() {
  bool changed = memcmp((void*)update.at, &update.before, update.size);
  update.at = nullptr;
  if (changed)
    opwire_sim_fault(0, "race in shared memory: threads %d and %d both update one value; use an "
                     "atomic, or add the missing %s barrier", update.other, update.writer,
                     remedy(update.other, update.writer));
}

inline void check_update() {
  if (update.at) judge_update();
}

static void note_race(const char* verb, Use use, const char* other_verb) {
  note_first(launch->race, "thread %d %s shared memory that thread %d %s, with no %s barrier "
             "between them", current, verb, use.thread, other_verb, remedy(current, use.thread));
}

static void use_cell(Cell& cell, const volatile char* at, size_t size, Access access) {
  const char* verb = access == READ ? "reads" : "writes";
  bool contested = unordered(cell.write);
  if (access != WRITE && cell.write.time < block_start)
    note_first(launch->unset, "thread %d reads shared memory that no thread has set", current);
  if (contested) note_race(verb, cell.write, "writes");
  if (access != ATOMIC && unordered(cell.atomic)) note_race(verb, cell.atomic, "updates");
  if (access == READ) {
    if (!unordered(cell.first_read)) cell.first_read = {now, current};
    cell.last_read = {now, current};
    return;
  }
  if (unordered(cell.first_read)) note_race("writes", cell.first_read, "reads");
  if (unordered(cell.last_read)) note_race("writes", cell.last_read, "reads");
  if (contested && access == WRITE && cell.last_read.thread == current &&
      cell.last_read.time == now && unordered(cell.first_read)) {
    update = {at, size, 0, current, cell.write.thread};
    memcpy(&update.before, (void*)at, size);
  }
  if (access == WRITE) cell.write = {now, current};
  else if (!unordered(cell.atomic)) cell.atomic = {now, current};
}

__attribute__((noinline)) static void use_shared(
    Range range, Cell* cells, const volatile char* at, size_t size, Access how) {
  size_t offset = at - range.start, step = size < 4 ? size : 4;
  for (size_t done = 0; done < size && offset + done < range.size; done += step)
    use_cell(cells[offset + done], at + done, step, how);
}

// A read may be of the runtime's own variables, so only those that surely stray are faults.
static void check_global(const volatile char* at, Access access) {
  if (stack.holds(at) || unit_image.holds(at)) return;
  for (int i = 0; i < launch->buffer_count; ++i)
    if (launch->buffers[i].holds(at)) return;
  const char* verb = access == READ ? "read" : "write";
  if ((size_t)at < NULL_BYTES) opwire_sim_fault(0, "%s through a null pointer", verb);
  size_t least = access == READ ? HOLE_BYTES : NEARBY_BYTES;
  int nearest = -1;
  for (int i = 0; i < launch->buffer_count; ++i) {
    Range buffer = launch->buffers[i];
    size_t distance = at < buffer.start ? buffer.start - at : at - buffer.start - buffer.size;
    if (buffer.size && distance < least) least = distance, nearest = i;
  }
  if (nearest < 0 && access == READ) return;
  if (nearest < 0) opwire_sim_fault(0, "write out of bounds, to the illegal address %p", at);
  const char* side = at < launch->buffers[nearest].start ? "before the start" : "past the end";
  opwire_sim_fault(0, "%s out of bounds, far %s of argument %d", verb, side, nearest);
}
}  // namespace memory

void opwire_sim_access(const volatile void* address, size_t size, opwire_sim::Access access) {
  using namespace memory;
  if (!launch) return;  // A static initialiser.
  check_update();
  auto* at = (const volatile char*)address;
  if (fixed_shared.holds(at)) return use_shared(fixed_shared, fixed_cells, at, size, access);
  if (Range{dynamic_shared.start, sizeof opwire_sim_dynamic_shared}.holds(at)) {
    if (!dynamic_shared.holds(at + size - 1))
      opwire_sim_fault(0, "%s past the end of dynamic shared memory: byte %td, with "
                       "shared_bytes=%u", access == READ ? "read" : "write",
                       at - dynamic_shared.start, launch->shared_bytes);
    return use_shared(dynamic_shared, dynamic_cells, at, size, access);
  }
  check_global(at, access);
}
