/* Runs an export for the tests. Its argument is the number of threads. On standard input, 'c' and
 * the bytes of each input make a call, and 'r' resets. A call prints its status and its outputs. */

#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_memalign(size_t, size_t);

static volatile int has_allocated;

void *malloc(size_t bytes) {
  has_allocated = 1;
  return __libc_malloc(bytes);
}

void *calloc(size_t count, size_t bytes) {
  has_allocated = 1;
  return __libc_calloc(count, bytes);
}

void *aligned_alloc(size_t alignment, size_t bytes) {
  has_allocated = 1;
  return __libc_memalign(alignment, bytes);
}

static void require(int holds, const char *complaint) {
  if (!holds) {
    fprintf(stderr, "%s\n", complaint);
    exit(1);
  }
}

/* The buffer ends where the memory does, so that any access past it is a fault. */
static void *guarded(size_t bytes) {
  size_t page = sysconf(_SC_PAGESIZE), usable = (bytes / page + 1) * page;
  char *start = mmap(NULL, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(start != MAP_FAILED && !mprotect(start, usable, PROT_READ | PROT_WRITE), "no memory");
  return start + usable - bytes;
}

int main(int count, char **arguments) {
  void *inputs[MODEL_INPUT_COUNT + 1], *outputs[MODEL_OUTPUT_COUNT + 1];
  for (int n = 0; model_inputs[n].name; n++) inputs[n] = guarded(model_inputs[n].bytes);
  for (int n = 0; model_outputs[n].name; n++) outputs[n] = guarded(model_outputs[n].bytes);

  require(count == 2, "expected the number of threads");
  has_allocated = 0;
  model_t *model = model_create(atoi(arguments[1]));
  require(model && has_allocated, "there is no model, or allocations go unnoticed");

  for (int command; (command = getchar()) != EOF;) {
    if (command == 'r') {
      model_reset(model);
      continue;
    }
    for (int n = 0; model_inputs[n].name; n++) {
      size_t bytes = model_inputs[n].bytes;
      require(fread(inputs[n], 1, bytes, stdin) == bytes, "an input is too short");
    }
    has_allocated = 0;
    int status = model_run(model, (const void *const *)inputs, outputs);
    require(!has_allocated, "the call allocated");
    printf("%s\n", model_errors[status]);
    for (int n = 0; !status && model_outputs[n].name; n++) {
      const model_tensor_t *output = &model_outputs[n];
      printf("%s", output->type);
      for (int axis = 0; axis < output->rank; axis++) printf(" %ld", (long)output->shape[axis]);
      putchar('\n');
      fwrite(outputs[n], 1, output->bytes, stdout);
    }
    putchar('\n');
  }
  model_destroy(model);
  model_destroy(NULL);
  return 0;
}
