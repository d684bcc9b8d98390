#include <math.h>

#include "brightness.h"

int main(void) {
  brightness_t *model = brightness_create(1);
  if (!model) return 1;
  float colours[] = {1, 1, 1, 0, 1, 0}, values[BRIGHTNESS_OUTPUT_0_SIZE];
  int64_t shape[] = {2, 3};
  const void *inputs[] = {colours};
  const int64_t *shapes[] = {shape};
  void *outputs[] = {values};
  int status = brightness_run_sized(model, inputs, shapes, outputs, 0);
  brightness_destroy(model);
  return status || !(fabs(values[0] - 1) < 1e-6 && fabs(values[1] - 0.587) < 1e-6);
}
