/* Runs an export for the tests. Its argument is the number of threads. On standard input, 'c' and
 * the bytes of each input make a call, and 'r' resets. A call prints its status and its outputs.
 * For an export with ranges, the sizes of all inputs come before their bytes. */

#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

/* An element has as many bits as the name of its type says, or else 8. */
static size_t bytes_of(const model_tensor_t *tensor, const int64_t *shape) {
  const char *digits = strpbrk(tensor->type, "123456789");
  size_t bytes = digits ? (size_t)atoi(digits) / 8 : 1;
  for (int axis = 0; axis < tensor->rank; axis++) bytes *= shape[axis];
  return bytes;
}

static int64_t sizes[2][MODEL_INPUT_COUNT + MODEL_OUTPUT_COUNT + 1][32];
static int64_t *input_shapes[MODEL_INPUT_COUNT + 1], *output_shapes[MODEL_OUTPUT_COUNT + 1];

/* Gives each of the tensors a buffer of just its size. */
static void place(const model_tensor_t *tensors, int64_t **shapes, void **buffers) {
  for (int n = 0; tensors[n].name; n++) buffers[n] = guarded(bytes_of(&tensors[n], shapes[n]));
}

static int call(model_t *model, void **inputs, void **outputs) {
  for (int n = 0; model_inputs[n].name; n++) {
    size_t bytes = bytes_of(&model_inputs[n], input_shapes[n]);
    require(fread(inputs[n], 1, bytes, stdin) == bytes, "an input is too short");
  }
  has_allocated = 0;
#ifdef MODEL_OUT_OF_RANGE
  return model_run_sized(model, (const void *const *)inputs, (const int64_t *const *)input_shapes,
                         outputs, NULL);
#else
  return model_run(model, (const void *const *)inputs, outputs);
#endif
}

static void find_shapes(void) {
  for (int n = 0; model_inputs[n].name; n++) input_shapes[n] = sizes[0][n];
  for (int n = 0; model_outputs[n].name; n++) output_shapes[n] = sizes[1][n];
#ifdef MODEL_OUT_OF_RANGE
  for (int n = 0; model_inputs[n].name; n++) {
    size_t rank = model_inputs[n].rank;
    require(fread(input_shapes[n], sizeof(int64_t), rank, stdin) == rank, "a shape is too short");
  }
  model_shapes((const int64_t *const *)input_shapes, output_shapes);
#else
  for (int n = 0; model_inputs[n].name; n++) input_shapes[n] = (int64_t *)model_inputs[n].shape;
  for (int n = 0; model_outputs[n].name; n++) output_shapes[n] = (int64_t *)model_outputs[n].shape;
#endif
}

int main(int count, char **arguments) {
  void *inputs[MODEL_INPUT_COUNT + 1], *outputs[MODEL_OUTPUT_COUNT + 1];
  require(count == 2, "expected the number of threads");
  has_allocated = 0;
  model_t *model = model_create(atoi(arguments[1]));
  require(model && has_allocated, "there is no model, or allocations go unnoticed");

  for (int command; (command = getchar()) != EOF;) {
    if (command == 'r') {
      model_reset(model);
      continue;
    }
    find_shapes();
    place(model_inputs, input_shapes, inputs);
    place(model_outputs, output_shapes, outputs);
    int status = call(model, inputs, outputs);
    require(!has_allocated, "the call allocated");
    printf("%s\n", model_errors[status]);
    for (int n = 0; !status && model_outputs[n].name; n++) {
      const model_tensor_t *output = &model_outputs[n];
      size_t bytes = bytes_of(output, output_shapes[n]);
      require(bytes <= output->bytes, "an output is larger than the header says");
      printf("%s", output->type);
      for (int axis = 0; axis < output->rank; axis++) printf(" %ld", (long)output_shapes[n][axis]);
      putchar('\n');
      fwrite(outputs[n], 1, bytes, stdout);
    }
    putchar('\n');
  }
  model_destroy(model);
  model_destroy(NULL);
  return 0;
}
