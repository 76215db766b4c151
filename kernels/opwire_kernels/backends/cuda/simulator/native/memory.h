// Poisons shared memory, and judges the memory accesses that a user's kernel reports.
#pragma once
#include <string.h>
#ifdef __linux__
#include <link.h>
#endif

#include "races.h"

namespace memory {
using namespace opwire_sim;

// Beside each buffer, `user/buffers.py` checks the first of these, and `user/runners.py` leaves
// the second unused.
constexpr size_t GUARD_BYTES = 16 << 10, HOLE_BYTES = 64 << 20;
constexpr size_t NEARBY_BYTES = 1 << 30, NULL_BYTES = 64 << 10, BESIDE_SHARED_BYTES = 4096;
constexpr int MAX_ARGUMENTS = 512, MOST_POLLS = 1 << 16;

static Range stack;
static Shadow fixed_shared, dynamic_shared, variables, buffers[MAX_ARGUMENTS];

// The check of an index cannot tell a read from a write. The next use of shared memory can.
static struct { const char *array_type, *at; int index, line, thread; Site site; } stray_index;

// Static shared memory is the unit's thread-local segment.
static void find_unit(void* anchor) {
  fixed_shared.open({}, Shadow::SHARED), variables.open({}, Shadow::VARIABLES), unit_image = {};
#ifdef __linux__
  dl_iterate_phdr([](dl_phdr_info* unit, size_t, void* anchor) {
    Range local = {}, data = {}, image = {(char*)unit->dlpi_addr, 0};
    for (auto* part = unit->dlpi_phdr; part < unit->dlpi_phdr + unit->dlpi_phnum; ++part) {
      if (part->p_type == PT_TLS) local = {(char*)unit->dlpi_tls_data, part->p_memsz};
      if (part->p_type == PT_LOAD) image.size = part->p_vaddr + part->p_memsz;
      if (part->p_type == PT_LOAD && part->p_flags & PF_W)
        data = {image.start + part->p_vaddr, part->p_memsz};
    }
    if (!local.holds(anchor)) return 0;
    fixed_shared.range = local, variables.range = data, unit_image = image;
    return 1;
  }, anchor);
#endif
}

static void start_launch() {
  order::start_launch(), races::start_launch();
  stray_index = {};
  find_unit(launch->entry->shared());
  dynamic_shared.open({(char*)opwire_sim_dynamic_shared, launch->shared_bytes}, Shadow::SHARED);
  for (int i = 0; i < launch->buffer_count; ++i) buffers[i].open(launch->buffers[i].data, i);
}

static void end_launch() {
  races::finish_misread();
  fixed_shared.close(), dynamic_shared.close(), variables.close();
  for (int i = 0; i < launch->buffer_count; ++i) buffers[i].close();
}

static void poison_shared() {
  memset(fixed_shared.range.start, launch->poison, fixed_shared.range.size);
  memset(opwire_sim_dynamic_shared, launch->poison, launch->shared_bytes + 1024);
}

static bool dynamic_shared_overrun() {
  const unsigned char* excess = opwire_sim_dynamic_shared + launch->shared_bytes;
  return excess[0] != launch->poison || memcmp(excess, excess + 1, 1023);
}

// Threads run one after another, so one that polls for the work of a later one would never end.
static void give_up_if_polling(const char* at) {
  static struct { const char* at; char value; int thread, count; } last;
  if (at != last.at || *at != last.value || current != last.thread) last = {at, *at, current, 0};
  if (++last.count < MOST_POLLS) return;
  last = {}, launch->gave_up = true;
  return_to_host();
}

static void report_stray_index(char* message) {
  report(message, stray_index.site, stray_index.line,
         "index %d is out of bounds for an array of type %s", stray_index.index,
         stray_index.array_type);
}

static void follow_stray_index(const char* at, Access access) {
  bool own = stray_index.thread == current;
  if (own && !stray_index.at) stray_index.at = at;
  if (own && access == READ) return;
  if (own && stray_index.at == at) report_stray_index(launch->fault);
  stray_index = {};
}

inline void use(Shadow& shadow, char* at, size_t size, Access access, Site site) {
  if (stray_index.array_type && shadow.shared()) follow_stray_index(at, access);
  if (launch->reverse) give_up_if_polling(at);
  if (access == READ) races::read(shadow, at, size, site);
  else if (access == WRITE) races::write(shadow, at, size, site);
  else races::update(shadow, at, size, site);
}

static size_t distance(Range range, const char* at) {
  return at < range.start ? range.start - at : range.holds(at) ? 0 : at - range.start - range.size;
}

static bool is_built_in(const char* at) {
  const uint3* indices[] = {&opwire_sim_thread_index, &opwire_sim_block_index,
                            &opwire_sim_block_size, &opwire_sim_grid_size};
  for (const uint3* each : indices)
    if (Range{(char*)each, sizeof *each}.holds(at)) return true;
  char *first = (char*)launch->arguments[0], *end = (char*)launch->arguments[launch->buffer_count];
  return at == (char*)&opwire_sim_lane || at == (char*)&opwire_sim_warp_size ||
         Range{first, size_t(end - first)}.holds(at);
}

static bool strays_from_shared(const char* at, Access access, Site site) {
  const char* verb = access == READ ? "read" : "write";
  char* message = access == READ && launch->past_reads ? launch->read : launch->fault;
  if (Range{dynamic_shared.range.start, sizeof opwire_sim_dynamic_shared}.holds(at))
    report(message, site, 0, "%s past the end of dynamic shared memory: byte %td, with "
           "shared_bytes=%u", verb, at - dynamic_shared.range.start, launch->shared_bytes);
  else if (distance(fixed_shared.range, at) < BESIDE_SHARED_BYTES ||
           distance(dynamic_shared.range, at) < BESIDE_SHARED_BYTES)
    report(message, site, 0, "%s out of bounds, just outside shared memory", verb);
  else
    return false;
  return true;
}

// Within a buffer's guards the launch goes on, and a write there is found afterwards.
__attribute__((noinline)) static void stray(const char* at, Access access, Site site) {
  if (access == READ && (unit_image.holds(at) || is_built_in(at))) return;
  const char* verb = access == READ ? "read" : "write";
  if ((size_t)at < NULL_BYTES) report(launch->fault, site, 0, "%s through a null pointer", verb);
  if (strays_from_shared(at, access, site)) return (void)(stray_index = {});
  size_t least = NEARBY_BYTES;
  int nearest = -1;
  for (int i = 0; i < launch->buffer_count; ++i)
    if (buffers[i].range.start && distance(buffers[i].range, at) < least)
      least = distance(buffers[i].range, at), nearest = i;
  if (nearest < 0)
    report(launch->fault, site, 0, "%s out of bounds, at the illegal address %p", verb, at);
  Buffer buffer = launch->buffers[nearest];
  bool far = least >= GUARD_BYTES, before = at < buffer.data.start;
  if (access != READ && !far) return;
  bool goes_on = !far || (access == READ && launch->past_reads && least < HOLE_BYTES / 2);
  ptrdiff_t offset = before ? -least : buffer.data.size + least, step = buffer.element_bytes;
  report(goes_on ? launch->read : launch->fault, site, 0, "%s out of bounds, %s%s of argument %d, "
         "at flat index %td", verb, far ? "far " : "", before ? "before the start" : "past the end",
         nearest, (before ? offset - step + 1 : offset) / step);
}
}  // namespace memory

void opwire_sim_access(const volatile void* address, size_t size, opwire_sim::Access access,
                       const void* caller) {
  using namespace memory;
  if (!launch || !size) return;  // A static initialiser, or an empty copy.
  char* at = (char*)address;
  // For the copy of a struct, both hooks come before it, so an unrelated read settles no write.
  const races::Pending& written = races::written;
  races::finish_misread();
  if (written.at && (access != READ || (at < written.at + written.size && written.at < at + size)))
    races::finish_write();
  if (stack.holds(at)) return;
  Site site = site_of(caller);
  if (fixed_shared.range.holds(at, size)) return use(fixed_shared, at, size, access, site);
  if (dynamic_shared.range.holds(at, size)) return use(dynamic_shared, at, size, access, site);
  for (int i = 0; i < launch->buffer_count; ++i) {
    if (!buffers[i].range.holds(at, size)) continue;
    if (launch->buffers[i].written) use(buffers[i], at, size, access, site);
    return;
  }
  if (variables.range.holds(at, size)) return use(variables, at, size, access, site);
  stray(at, access, site);
}

void opwire_sim_volatile_access(const volatile void* address, size_t size,
                                opwire_sim::Access access, const void* caller) {
  using namespace memory;
  char* at = (char*)address;
  bool shared = fixed_shared.range.holds(at) || dynamic_shared.range.holds(at);
  // The lanes wait for each other as at an __activemask(), which orders nothing.
  if (launch && launch->lockstep && shared) opwire_sim_warp(CONVERGE, 0, 0, 0, -site_of(caller));
  opwire_sim_access(address, size, access, caller);
}

void opwire_sim_stray_index(int index, const char* array_type, int line, const void* caller) {
  memory::stray_index = {array_type, nullptr, index, line, current, site_of(caller)};
  memory::report_stray_index(launch->past_reads ? launch->read : launch->fault);
}

void opwire_sim_fence() {
  races::settle();
  order::fence();
}
