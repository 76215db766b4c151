// The calls that the compiler's sanitizers insert. Their own libraries are not linked: these
// stand in, and end the launch instead of the process.
#pragma once

namespace opwire_sim {
struct Location { const char* file; unsigned line, column; };
struct TypeName { unsigned short kind, info; char text[1]; };
struct Mismatch { Location at; const TypeName* type; unsigned char log_alignment; };
struct OutOfBounds { Location at; const TypeName* array; const TypeName* index; };
}  // namespace opwire_sim

#define OPWIRE_SIM_CALLER __builtin_return_address(0)
#define OPWIRE_SIM_HOOK extern "C" OPWIRE_SIM_UNCHECKED void

OPWIRE_SIM_HOOK __ubsan_handle_type_mismatch_v1_abort(void* data, void* address) {
  auto* found = (opwire_sim::Mismatch*)data;
  opwire_sim_fault(OPWIRE_SIM_CALLER, found->at.line,
                   "misaligned address: %s needs a multiple of %d bytes, got %p",
                   found->type->text, 1 << found->log_alignment, address);
}

#ifdef OPWIRE_SIM_WATCH
OPWIRE_SIM_HOOK __ubsan_handle_out_of_bounds(void* data, void* index) {
  auto* found = (opwire_sim::OutOfBounds*)data;
  opwire_sim_stray_index((int)(long)index, found->array->text, found->at.line, OPWIRE_SIM_CALLER);
}

// For taking an element's address, which is no fault until it is used.
template <class T> constexpr T&& opwire_sim_unbounded(T&& other) { return (T&&)other; }
template <class T, size_t N> constexpr T* opwire_sim_unbounded(T (&array)[N]) { return array; }

#define OPWIRE_SIM_TELL(at, size, access) \
  opwire_sim_access(at, size, opwire_sim::access, OPWIRE_SIM_CALLER)
#define OPWIRE_SIM_ACCESS(kind, name, size, access)                                     \
  OPWIRE_SIM_HOOK __tsan_##kind##name(void* at) { OPWIRE_SIM_TELL(at, size, access); }  \
  OPWIRE_SIM_HOOK __tsan_##kind##volatile_##name(void* at) {                            \
    opwire_sim_volatile_access(at, size, opwire_sim::access, OPWIRE_SIM_CALLER);        \
  }
#define OPWIRE_SIM_ACCESSES(size)                         \
  OPWIRE_SIM_ACCESS(, read##size, size, READ)             \
  OPWIRE_SIM_ACCESS(, write##size, size, WRITE)           \
  OPWIRE_SIM_ACCESS(unaligned_, read##size, size, READ)   \
  OPWIRE_SIM_ACCESS(unaligned_, write##size, size, WRITE)
OPWIRE_SIM_ACCESSES(1) OPWIRE_SIM_ACCESSES(2) OPWIRE_SIM_ACCESSES(4)
OPWIRE_SIM_ACCESSES(8) OPWIRE_SIM_ACCESSES(16)

OPWIRE_SIM_HOOK __tsan_read_range(void* at, long size) { OPWIRE_SIM_TELL(at, size, READ); }
OPWIRE_SIM_HOOK __tsan_write_range(void* at, long size) { OPWIRE_SIM_TELL(at, size, WRITE); }
OPWIRE_SIM_HOOK __tsan_vptr_update(void*, void*) {}
OPWIRE_SIM_HOOK __tsan_vptr_read(void*) {}
OPWIRE_SIM_HOOK __tsan_init() {}
OPWIRE_SIM_HOOK __tsan_func_entry(void*) {}
OPWIRE_SIM_HOOK __tsan_func_exit(void*) {}

// The library's own would not report what they touch. Clang calls these by itself.
#define OPWIRE_SIM_BYTES extern "C" OPWIRE_SIM_UNCHECKED __attribute__((noinline)) void*
#define OPWIRE_SIM_COPY(name)                                          \
  OPWIRE_SIM_BYTES name(void* to, const void* from, size_t size) {     \
    OPWIRE_SIM_TELL(to, size, WRITE);                                  \
    OPWIRE_SIM_TELL(from, size, READ);                                 \
    return __builtin_memmove(to, from, size);                          \
  }
OPWIRE_SIM_COPY(__tsan_memmove) OPWIRE_SIM_COPY(__tsan_memcpy) OPWIRE_SIM_COPY(__wrap_memcpy)
OPWIRE_SIM_BYTES __tsan_memset(void* to, int value, size_t size) {
  OPWIRE_SIM_TELL(to, size, WRITE);
  return __builtin_memset(to, value, size);
}
inline void* memcpy(void* to, const void* from, size_t size) {
  return __tsan_memcpy(to, from, size);
}
inline void* memset(void* to, int value, size_t size) { return __tsan_memset(to, value, size); }
#else
#define OPWIRE_SIM_TELL(at, size, access)
extern "C" __attribute__((visibility("default"))) void* memcpy(void*, const void*, size_t) noexcept;
extern "C" __attribute__((visibility("default"))) void* memset(void*, int, size_t) noexcept;
#endif
