// The calls that the compiler's sanitizers insert. Their own libraries are not linked: these
// stand in, and end the launch instead of the process.
#pragma once

namespace opwire_sim {
struct Location { const char* file; unsigned line, column; };
struct TypeName { unsigned short kind, info; char text[1]; };
struct Mismatch { Location at; const TypeName* type; unsigned char log_alignment; };
struct OutOfBounds { Location at; const TypeName* array; const TypeName* index; };
}  // namespace opwire_sim

#define OPWIRE_SIM_HOOK extern "C" OPWIRE_SIM_UNCHECKED void

OPWIRE_SIM_HOOK __ubsan_handle_type_mismatch_v1_abort(void* data, void* address) {
  auto* found = (opwire_sim::Mismatch*)data;
  opwire_sim_fault(found->at.line, "misaligned address: %s needs a multiple of %d bytes, got %p",
                   found->type->text, 1 << found->log_alignment, address);
}

#ifdef OPWIRE_SIM_WATCH
OPWIRE_SIM_HOOK __ubsan_handle_out_of_bounds_abort(void* data, void* index) {
  auto* found = (opwire_sim::OutOfBounds*)data;
  opwire_sim_fault(found->at.line, "index %d is out of bounds for an array of type %s",
                   (int)(long)index, found->array->text);
}

#define OPWIRE_SIM_ACCESS(name, size, access) \
  OPWIRE_SIM_HOOK __tsan_##name(void* at) { opwire_sim_access(at, size, opwire_sim::access); }
#define OPWIRE_SIM_ACCESSES(size)                       \
  OPWIRE_SIM_ACCESS(read##size, size, READ)             \
  OPWIRE_SIM_ACCESS(write##size, size, WRITE)           \
  OPWIRE_SIM_ACCESS(unaligned_read##size, size, READ)   \
  OPWIRE_SIM_ACCESS(unaligned_write##size, size, WRITE)
OPWIRE_SIM_ACCESSES(1) OPWIRE_SIM_ACCESSES(2) OPWIRE_SIM_ACCESSES(4)
OPWIRE_SIM_ACCESSES(8) OPWIRE_SIM_ACCESSES(16)

OPWIRE_SIM_HOOK __tsan_read_range(void* at, long size) {
  opwire_sim_access(at, size, opwire_sim::READ);
}
OPWIRE_SIM_HOOK __tsan_write_range(void* at, long size) {
  opwire_sim_access(at, size, opwire_sim::WRITE);
}
OPWIRE_SIM_HOOK __tsan_init() {}
OPWIRE_SIM_HOOK __tsan_func_entry(void*) {}
OPWIRE_SIM_HOOK __tsan_func_exit(void*) {}
#ifdef __clang__
extern "C" OPWIRE_SIM_UNCHECKED void* __tsan_memmove(void* to, void* from, size_t size) {
  __tsan_read_range(from, size);
  __tsan_write_range(to, size);
  return __builtin_memmove(to, from, size);
}
extern "C" OPWIRE_SIM_UNCHECKED void* __tsan_memcpy(void* to, void* from, size_t size) {
  return __tsan_memmove(to, from, size);
}
extern "C" OPWIRE_SIM_UNCHECKED void* __tsan_memset(void* to, int value, size_t size) {
  __tsan_write_range(to, size);
  return __builtin_memset(to, value, size);
}
#endif
#endif
