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

extern "C" void opwire_sim_switch(void** from, void* to);
asm(R"(
  .pushsection .text
  .hidden opwire_sim_switch
  .globl opwire_sim_switch
opwire_sim_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace fiber {
struct Context { void* top; };

inline void prepare(Context& context, char* stack, size_t bytes, void (*start)()) {
  // Six saved registers, the address to resume at, and the slot that a call would have pushed.
  void** frame = (void**)(stack + bytes) - 8;
  frame[6] = (void*)start;
  context.top = frame;
}
inline void swap(Context& from, Context& to) { opwire_sim_switch(&from.top, to.top); }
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
