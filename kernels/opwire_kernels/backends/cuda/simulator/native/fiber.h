// Stacks, and the switch between them. swapcontext makes a system call each time, so it is only
// the fallback.
#pragma once
#include <stdint.h>
#include <sys/mman.h>

namespace fiber {
// A GPU thread may have 512 KiB of local memory. Pages that are never touched cost nothing.
constexpr size_t STACK_BYTES = 640 << 10, GUARD_BYTES = 64 << 10;

inline char* map_stack() {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* low = mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (low == MAP_FAILED) return nullptr;
  mprotect(low, GUARD_BYTES, PROT_NONE);
  return (char*)low + GUARD_BYTES;
}
}  // namespace fiber

#if defined(__x86_64__) && defined(__ELF__) && !defined(OPWIRE_SIM_PORTABLE)

namespace fiber {
struct Context { void *top, *resume, *frame; };

inline void prepare(Context& context, char* stack, size_t bytes, void (*start)()) {
  // Less the slot that a call would have pushed.
  context = {stack + bytes - sizeof(void*), (void*)start, nullptr};
}

// Declaring every register lost makes the compiler save just those that are live.
__attribute__((always_inline)) inline void swap(Context& from, Context& to) {
  Context *saved = &from, *next = &to;
  asm volatile(
      "lea 1f(%%rip), %%rax\n mov %%rsp, (%0)\n mov %%rax, 8(%0)\n mov %%rbp, 16(%0)\n"
      "mov (%1), %%rsp\n mov 16(%1), %%rbp\n jmp *8(%1)\n 1:"
      : "+D"(saved), "+S"(next)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
        "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
        "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc");
}
}  // namespace fiber

#else
#include <ucontext.h>

namespace fiber {
struct Context {
  ucontext_t state;
  char registers[1024];  // macOS writes them after the struct.
};

inline void prepare(Context& context, char* stack, size_t bytes, void (*start)()) {
  getcontext(&context.state);
  context.state.uc_stack.ss_sp = stack;
  context.state.uc_stack.ss_size = bytes;
  context.state.uc_link = nullptr;
  makecontext(&context.state, start, 0);
}
inline void swap(Context& from, Context& to) { swapcontext(&from.state, &to.state); }
}  // namespace fiber

#endif
