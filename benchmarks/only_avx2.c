// Makes this process see a processor with nothing beyond AVX2, since most engines have no switch
// for that. Linux turns each CPUID instruction into a signal, and the handler answers it.

#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

// The bits of leaf 7 for AVX-512, AMX and GFNI. Its first subleaf has only later extensions.
#define HIDDEN_IN_EBX 0xDC230000u
#define HIDDEN_IN_ECX 0x00005942u
#define HIDDEN_IN_EDX 0x03C0010Cu

static void answer(int number, siginfo_t *cause, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  const unsigned char *code = (const unsigned char *)registers[REG_RIP];
  if (cause->si_code != SI_KERNEL || code[0] != 0x0F || code[1] != 0xA2) {
    signal(number, SIG_DFL);
    return;
  }
  unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
  syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
  if (leaf == 7 && subleaf == 0) b &= ~HIDDEN_IN_EBX, c &= ~HIDDEN_IN_ECX, d &= ~HIDDEN_IN_EDX;
  if (leaf == 7 && subleaf == 1) a = d = 0;
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

// Holds for the calling thread and those that it starts. Returns 0, or -1 if the system cannot.
int only_avx2(void) {
  struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
  sigaction(SIGSEGV, &action, NULL);
  return syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
}
