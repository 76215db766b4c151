// Runs a grid on one system thread, block after block.
//
// A fiber runs thread after thread in a plain loop. Only a thread that must wait keeps its fiber,
// and the loop goes on in another. Woken threads run before new ones start, so each warp gets as
// far ahead of the next as it may, which is what exposes a missing barrier.

#include "fiber.h"
#include "launch.h"
#include "memory.h"
#include "numbers.h"

using namespace opwire_sim;

#define HOT __attribute__((always_inline)) inline

namespace {
struct Fiber { fiber::Context context; char* stack; };

struct alignas(64) Thread {
  uint3 index;
  Fiber* fiber;
  // What it waits for, and then the answer, in `value`.
  WarpOperation operation;
  unsigned mask;
  int source, line;
  Site site;
  Word value;
};

struct Warp { unsigned alive, waiting; };

Fiber host, fibers[MAX_THREADS + 1], *idle[MAX_THREADS + 1], *running;
int fiber_count, idle_count;

Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / WARP];
int thread_count, started, finished;
int ready[MAX_THREADS], ready_count;  // A stack.
struct { int arrived, name, votes, total; Site site; } barrier;
Word block_count, blocks_run;
bool waited;  // Whether any thread of this block has.

int in_order(int position, int count) { return launch->reverse ? count - 1 - position : position; }
int lowest(unsigned lanes) { return __builtin_ctz(lanes); }

HOT void become(int thread) {
  current = thread;
  opwire_sim_lane = thread % (unsigned)WARP;
  opwire_sim_thread_index = threads[thread].index;
}

HOT void switch_to(Fiber* next) {
  Fiber* previous = running;
  running = next;
  memory::stack.start = next->stack;
  if (next != previous) fiber::swap(previous->context, next->context);
}

HOT Fiber* next_ready() {
  become(ready[--ready_count]);
  return threads[current].fiber;
}

void work();

__attribute__((noinline)) Fiber* spare_fiber() {
  if (idle_count) return idle[--idle_count];
  Fiber* fresh = &fibers[fiber_count];
  if (!fresh->stack && !(fresh->stack = fiber::map_stack())) {
    note_first(launch->fault, "the simulator has no memory for another thread's stack");
    if (running != &host) return_to_host();
    return nullptr;
  }
  // Staggered, or the tops of all stacks would compete for the same cache sets.
  size_t stagger = fiber_count++ % 128 * 448;
  fiber::prepare(fresh->context, fresh->stack, fiber::STACK_BYTES - stagger, work);
  return fresh;
}

HOT void wait() {
  waited = true;
  threads[current].fiber = running;
  switch_to(ready_count ? next_ready() : spare_fiber());
}

HOT Word shuffled(const Thread* lanes, unsigned group, int lane) {
  const Thread& reader = lanes[lane];
  if (group >> reader.source & 1) return lanes[reader.source].value;
  if (!*launch->unset)
    note_first(launch->unset, "%s: lane %d shuffles from lane %d, which is not taking part",
               line_at(reader.site, reader.line).text, lane, reader.source);
  // For whoever has asked to go on, 0 is the likeliest answer of a GPU.
  if (launch->past_reads && launch->poison == 0xFF) return 0;
  return launch->poison * 0x0101010101010101ULL;
}

unsigned lanes_with(const Thread* lanes, unsigned group, Word value) {
  unsigned found = 0;
  for (; group; group &= group - 1) found |= (lanes[lowest(group)].value == value) << lowest(group);
  return found;
}

// Answers and wakes the lanes in `group`.
void meet(int warp, unsigned group) {
  Thread* lanes = threads + warp * WARP;
  WarpOperation operation = lanes[lowest(group)].operation;
  Word common = operation == BALLOT ? lanes_with(lanes, group, 1) : group, answers[WARP];
  for (unsigned rest = group; rest; rest &= rest - 1) {
    int lane = lowest(rest);
    answers[lane] = operation == SHUFFLE ? shuffled(lanes, group, lane)
                    : operation == MATCH ? lanes_with(lanes, group, lanes[lane].value)
                                         : common;
  }
  for (int position = WARP - 1; position >= 0; --position) {
    int lane = in_order(position, WARP);
    if (!(group >> lane & 1)) continue;
    lanes[lane].value = answers[lane];
    ready[ready_count++] = warp * WARP + lane;
  }
  warps[warp].waiting &= ~group;
  if (operation != CONVERGE) order::last_warp_meeting[warp] = ++order::now;
}

// Lanes that have left the kernel need not come.
__attribute__((noinline)) void meet_if_complete(int warp, const Thread& member) {
  unsigned group = member.mask & warps[warp].alive;
  if (!group || group & ~warps[warp].waiting) return;
  for (unsigned rest = group; rest; rest &= rest - 1) {
    const Thread& other = threads[warp * WARP + lowest(rest)];
    if (other.mask != member.mask || other.operation != member.operation) return;
  }
  meet(warp, group);
}

// As on a GPU, threads that have left the kernel need not come.
HOT void open_barrier_if_complete() {
  if (!barrier.arrived || barrier.arrived + finished < thread_count) return;
  barrier = {0, 0, 0, barrier.votes};
  order::last_barrier = ++order::now;
  for (int position = thread_count - 1; position >= 0; --position) {
    int thread = in_order(position, thread_count);
    if (warps[thread / WARP].alive >> thread % WARP & 1) ready[ready_count++] = thread;
  }
}

char* barrier_message() { return launch->past_barriers ? launch->barrier : launch->fault; }

void run_thread(int thread) {
  become(thread);
  launch->entry->invoke(launch->entry, launch->arguments);
  races::settle();
  ++finished;
  int number = thread / WARP;
  Warp& warp = warps[number];
  warp.alive &= ~(1u << thread % WARP);
  for (unsigned rest = warp.waiting; rest; rest &= (rest - 1) & warp.waiting)
    meet_if_complete(number, threads[number * WARP + lowest(rest)]);
  open_barrier_if_complete();
}

// Wakes `thread`, and the lanes of its warp that wait at the same call.
void meet_at_same_call(int thread) {
  int warp = thread / WARP;
  unsigned group = 0;
  for (unsigned rest = warps[warp].waiting; rest; rest &= rest - 1) {
    const Thread& other = threads[warp * WARP + lowest(rest)];
    if (other.operation == threads[thread].operation && other.line == threads[thread].line)
      group |= rest & -rest;
  }
  meet(warp, group);
}

// Nothing can run. Lanes at one __activemask() now know their company; all else is a fault.
void resolve_stall() {
  int stuck = -1;
  for (int thread = 0; thread < thread_count; ++thread) {
    if (!(warps[thread / WARP].waiting >> thread % WARP & 1)) continue;
    if (stuck < 0) stuck = thread;
    if (threads[thread].operation == CONVERGE) return meet_at_same_call(thread);
  }
  become(stuck);
  const Thread& self = threads[stuck];
  report(barrier_message(), self.site, self.line, "divergent warp: not every lane of mask 0x%08x "
         "reaches this shuffle, vote or __syncwarp() with that mask", self.mask);
  meet_at_same_call(stuck);
}

void start_block(bool poison) {
  started = finished = 0;
  waited = false;
  for (int first = 0; first < thread_count; first += WARP)
    warps[first / WARP] = {thread_count - first < WARP ? (1u << (thread_count - first)) - 1 : ~0u};
  uint3 grid = launch->grid;
  Word number = launch->reverse ? block_count - 1 - blocks_run : blocks_run, row = number / grid.x;
  unsigned x = number % grid.x, y = row % grid.y, z = row / grid.y;
  opwire_sim_block_index = {x, y, z};
  order::start_block();
  if (poison) memory::poison_shared();
}

void next_block() {
  if (memory::dynamic_shared_overrun())
    report(launch->fault, 0, 0, "write past the end of dynamic shared memory, with shared_bytes=%u",
           launch->shared_bytes);
  if (++blocks_run == block_count) return_to_host();
  // A unit of many kernels has much static shared memory. Spare those that cannot be using it.
  start_block(waited || watching());
}

void work() {
  for (;;) {
    if (ready_count) {
      idle[idle_count++] = running;
      switch_to(next_ready());
    } else if (started < thread_count) {
      run_thread(in_order(started++, thread_count));
    } else if (finished < thread_count) {
      resolve_stall();
    } else {
      next_block();
    }
  }
}

bool shared_memory_fits() {
  // Less the anchor and its padding.
  size_t fixed = memory::fixed_shared.range.size;
  fixed = fixed > 16 ? fixed - 16 : 0;
  if (watching() && fixed > MAX_STATIC_SHARED)
    note_first(launch->fault, "expected at most %zu bytes of static shared memory, got about %zu",
               MAX_STATIC_SHARED, fixed);
  if (launch->shared_bytes + (watching() ? fixed : 0) > MAX_SHARED)
    note_first(launch->fault, "expected at most %zu bytes of shared memory in all", MAX_SHARED);
  return !*launch->fault;
}
}  // namespace

static void return_to_host() {
  fiber::swap(running->context, host.context);
  __builtin_unreachable();
}

int opwire_sim_barrier(int predicate, int name) {
  races::settle();
  Site site = site_of(__builtin_return_address(0));
  if (barrier.arrived++ && name != barrier.name)
    report(barrier_message(), site, name & LINE_BITS, "divergent barrier: this thread reached one "
           "__syncthreads() while others wait at another, on %s",
           line_at(barrier.site, barrier.name & LINE_BITS).text);
  barrier.name = name, barrier.site = site;
  barrier.votes += predicate != 0;
  open_barrier_if_complete();
  wait();
  return barrier.total;
}

Word opwire_sim_warp(WarpOperation operation, unsigned mask, Word value, int source, int line) {
  races::settle();
  Thread& self = threads[current];
  unsigned lane = opwire_sim_lane, warp = current / (unsigned)WARP;
  self.site = site_of(__builtin_return_address(0));
  if (operation != CONVERGE && !(mask >> lane & 1)) {
    report(barrier_message(), self.site, line, "lane %u is missing from its own mask, 0x%08x", lane,
           mask);
    mask = 1u << lane;
  }
  self.operation = operation, self.mask = mask, self.value = value;
  self.source = source & (WARP - 1), self.line = line;
  warps[warp].waiting |= 1u << lane;
  if (!(mask & warps[warp].alive & ~warps[warp].waiting)) meet_if_complete(warp, self);
  wait();
  return self.value;
}

void opwire_sim_fault(const void* caller, int line, const char* format, ...) {
  Site site = watching() ? site_of(caller ? caller : __builtin_return_address(0)) : 0;
  va_list values;
  va_start(values, format);
  note_in_thread(launch->fault, site, line, format, values);
  va_end(values);
  return_to_host();
}

// Returns false if the launch was refused, true if it ran; either way `fault` says what is wrong.
extern "C" __attribute__((visibility("default"))) bool opwire_sim_launch(Launch* described) {
  launch = described;
  opwire_sim_grid_size = launch->grid;
  opwire_sim_block_size = launch->block;
  block_count = Word(launch->grid.x) * launch->grid.y * launch->grid.z, blocks_run = 0;
  thread_count = fiber_count = idle_count = ready_count = 0;
  for (unsigned z = 0; z < launch->block.z; ++z)
    for (unsigned y = 0; y < launch->block.y; ++y)
      for (unsigned x = 0; x < launch->block.x; ++x) threads[thread_count++].index = {x, y, z};
  barrier = {};
  running = &host;
  memory::stack.size = fiber::STACK_BYTES;
  memory::start_launch();

  bool fits = shared_memory_fits();
  if (Fiber* first = fits ? spare_fiber() : nullptr) {
    start_block(true);
    switch_to(first);
  }
  if (watching()) fflush(stdout);
  memory::end_launch();
  launch = nullptr;
  return fits;
}
