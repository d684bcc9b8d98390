/* Classifies a photo in a C program that needs no Python.
 *
 *   tflower compile classifier.tflite --emit c -o build
 *   cc -Ibuild examples/deploy.c build/model.o -lm -lpthread -o classify
 *   ./classify < photo.ppm
 *
 * The model takes one RGB image. The photo is a binary PPM of that size, with no comments. */

#include <stdio.h>
#include <string.h>

#include "model.h"

static model_input_0_t image[MODEL_INPUT_0_SIZE];
static model_output_0_t scores[MODEL_OUTPUT_0_SIZE];

/* Pixels span an 8-bit type, or 0 to 1 for a float model. */
static int read_photo(const model_tensor_t *input) {
  int width, height;
  if (scanf("P6 %d %d 255%*c", &width, &height) != 2) return 0;
  if (height != input->shape[1] || width != input->shape[2]) return 0;
  float scale = strcmp(input->type, "float32") == 0 ? 1 / 255.0f : 1;
  float black = strcmp(input->type, "int8") == 0 ? -128 : 0;
  for (int n = 0; n < MODEL_INPUT_0_SIZE; n++) {
    int byte = getchar();
    if (byte == EOF) return 0;
    image[n] = black + scale * byte;
  }
  return 1;
}

static float real_value(const model_tensor_t *tensor, float stored) {
  return tensor->scale_count ? tensor->scales[0] * (stored - tensor->zero_points[0]) : stored;
}

int main(void) {
  if (!read_photo(&model_inputs[0])) {
    const int64_t *shape = model_inputs[0].shape;
    fprintf(stderr, "expected a PPM photo of %dx%d pixels\n", (int)shape[2], (int)shape[1]);
    return 1;
  }

  model_t *model = model_create(0);
  if (!model) {
    fprintf(stderr, "there is not enough memory\n");
    return 1;
  }
  const void *inputs[MODEL_INPUT_COUNT] = {image};
  void *outputs[MODEL_OUTPUT_COUNT] = {scores};
  int status = model_run(model, inputs, outputs);
  model_destroy(model);
  if (status != 0) {
    fprintf(stderr, "%s\n", model_errors[status]);
    return 1;
  }

  int best = 0;
  for (int n = 1; n < MODEL_OUTPUT_0_SIZE; n++) {
    if (scores[n] > scores[best]) best = n;
  }
  printf("class %d, score %.2f\n", best, real_value(&model_outputs[0], scores[best]));
  return 0;
}
