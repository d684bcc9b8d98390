/* Runs an export on an emulated board, with no C library. boards.py is the other side.
 *
 * The file `calls` has commands: 'r' resets, and 'c' or 'o' and the bytes of each input make a call,
 * with the caller's buffers or the model's own. For each call, the file `results` gets the status,
 * the instructions and the stack that it took, and then the outputs. */

#include "model.h"

enum { OPEN = 1, WRITE_TEXT = 4, WRITE = 5, READ = 6, EXIT = 0x18 };
enum { FOR_READING = 1, FOR_WRITING = 5, FINISHED = 0x20026, FAILED = 0x20023 };

#define TOO_MANY 0xFFFFFFFFu
#define PAINT 0xA5u
#define GUARD 16
#define PAINTED_STACK (MODEL_STACK_BYTES + 1024)

extern unsigned char stack_top[];
void start(void), run_calls(void), fault(void);

#ifdef __riscv
/* The stack, the handler of traps, and the float unit. */
__asm__(".section .start, \"ax\"\n.option arch, +zicsr\n.globl start\nstart:\n"
        "la sp, stack_top\nla t0, 1f\ncsrw mtvec, t0\nli t0, 0x2000\ncsrs mstatus, t0\n"
        "tail run_calls\n.balign 4\n1: tail fault\n.text");

static __attribute__((noinline, aligned(16))) int host(int operation, const void *argument) {
  register int first __asm__("a0") = operation;
  register const void *second __asm__("a1") = argument;
  __asm__ volatile(".option push\n.option norvc\nslli zero, zero, 31\nebreak\nsrai zero, zero, 7\n"
                   ".option pop" : "+r"(first) : "r"(second) : "memory");
  return first;
}

#define SPIN "1: addi %0, %0, -1\nbnez %0, 1b"
#define STACK_POINTER "mv %0, sp"
#define LOW_REGISTER "+r"

static void start_clock(void) { __asm__ volatile("csrw minstret, zero\ncsrw minstreth, zero"); }

static uint32_t ticks(void) {
  uint32_t low, high;
  __asm__ volatile("csrr %0, minstret\ncsrr %1, minstreth" : "=r"(low), "=r"(high));
  return high ? TOO_MANY : low;
}
#else
#define SYSTICK ((volatile uint32_t *)0xE000E010)

__attribute__((section(".start"), used)) static const struct {
  void *stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {start, fault, fault}};

void start(void) {
#ifdef __ARM_FP
  *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;
#endif
  SYSTICK[1] = 0xFFFFFF;
  SYSTICK[0] = 5;
  run_calls();
}

static int host(int operation, const void *argument) {
  register int first __asm__("r0") = operation;
  register const void *second __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(first) : "r"(second) : "memory");
  return first;
}

#define SPIN ".syntax unified\n1: subs %0, #1\nbne 1b"
#define STACK_POINTER "mov %0, sp"
#define LOW_REGISTER "+l"

static void start_clock(void) { SYSTICK[2] = 0; }

/* It counts down in 24 bits, and sets bit 16 of its status when it reaches 0. */
static uint32_t ticks(void) {
  uint32_t count = (0 - SYSTICK[2]) & 0xFFFFFF;
  return SYSTICK[0] >> 16 & 1 ? TOO_MANY : count;
}
#endif

static void require(int holds, const char *complaint) {
  if (holds) return;
  host(WRITE_TEXT, complaint);
  host(EXIT, (void *)FAILED);
}

void fault(void) { require(0, "the core faulted\n"); }

static int open_file(const char *name, size_t length, int mode) {
  uintptr_t block[] = {(uintptr_t)name, mode, length};
  return host(OPEN, block);
}

static int transfer(int operation, int file, const void *buffer, size_t bytes) {
  uintptr_t block[] = {file, (uintptr_t)buffer, bytes};
  return !bytes || !host(operation, block);
}

/* The emulator's clock goes by instructions, so a loop of known length gives their rate. */
static uint32_t ticks_of_spin(uint32_t instructions) {
  uint32_t rounds = instructions / 2;
  start_clock();
  __asm__ volatile(SPIN : LOW_REGISTER(rounds) : : "cc");
  return ticks();
}

static void paint(volatile unsigned char *bytes, size_t count) {
  while (count--) bytes[count] = PAINT;
}

static size_t painted(const volatile unsigned char *bytes, size_t count) {
  size_t found = 0;
  while (found < count && bytes[found] == PAINT) found++;
  return found;
}

/* Everything else lies above the stack, at the least alignment that the header allows. */
static unsigned char *unused;

static unsigned char *guarded(size_t bytes, size_t alignment) {
  unsigned char *first = unused + GUARD + alignment;
  paint(first - GUARD, bytes + 2 * GUARD);
  unused += (bytes + 2 * GUARD + 23) / 8 * 8;
  return first;
}

static void check_guards(const unsigned char *first, size_t bytes) {
  size_t intact = painted(first - GUARD, GUARD) + painted(first + bytes, GUARD);
  require(intact == 2 * GUARD, "the call wrote outside a buffer\n");
}

#include "own_buffers.h"

void run_calls(void) {
  int calls = open_file("calls", 5, FOR_READING), results = open_file("results", 7, FOR_WRITING);
  void *given[MODEL_INPUT_COUNT + MODEL_OUTPUT_COUNT + 1], *own[sizeof given / sizeof *given];
  unused = stack_top;
  unsigned char command, *memory = guarded(MODEL_RAM_BYTES, 1), *stack;
  uint32_t report[3];
  report[0] = ticks_of_spin(SPIN_INSTRUCTIONS);
  transfer(WRITE, results, report, sizeof *report);
  require(!model_init(memory, MODEL_RAM_BYTES - 1), "too little memory was taken\n");
  model_t *model = model_init(memory, MODEL_RAM_BYTES);
  find_buffers(model, own, given);

  while (transfer(READ, calls, &command, 1)) {
    if (command == 'r') {
      model_reset(model);
      continue;
    }
    void **inputs = command == 'o' ? own : given, **outputs = inputs + MODEL_INPUT_COUNT;
    for (int n = 0; model_inputs[n].name; n++)
      require(transfer(READ, calls, inputs[n], model_inputs[n].bytes), "an input is too short\n");
    __asm__ volatile(STACK_POINTER : "=r"(stack));
    for (volatile unsigned char *at = stack - PAINTED_STACK; at < stack; at++) *at = PAINT;
    start_clock();
    report[0] = command == 'o' ? model_run(model, NULL, NULL)
                               : model_run(model, (const void *const *)inputs, outputs);
    report[1] = ticks();
    report[2] = PAINTED_STACK - painted(stack - PAINTED_STACK, PAINTED_STACK);
    transfer(WRITE, results, report, sizeof report);
    check_guards(memory, MODEL_RAM_BYTES);
    for (int n = 0; model_outputs[n].name; n++) {
      check_guards(given[MODEL_INPUT_COUNT + n], model_outputs[n].bytes);
      if (!report[0]) transfer(WRITE, results, outputs[n], model_outputs[n].bytes);
    }
  }
  host(EXIT, (void *)FINISHED);
}
