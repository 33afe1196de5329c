/* Runs a compiled model, with no Python:
 *
 *   onnx-lower-compile examples/upscale.onnxtxt -o upscale.o
 *   cc -I. examples/upscale.c upscale.o -lm -lpthread -o upscale && ./upscale
 */
#include <stdio.h>

#include "upscale.h"

int main(void) {
  float pixels[] = {4, 8};
  const int64_t shape[] = {1, 1, 1, 2};
  onnx_lower_tensor image = {pixels, shape, 4, upscale_inputs[0].type}, larger;

  upscale_session *session = upscale_create(0);
  int32_t status = upscale_run(session, &image, &larger);
  if (status) {
    fprintf(stderr, "%s\n", upscale_error(session));
  } else {
    const int64_t height = larger.shape[2], width = larger.shape[3];
    for (int64_t at = 0; at < height * width; at++)
      printf("%g%c", ((float *)larger.data)[at], (at + 1) % width ? ' ' : '\n');
  }
  upscale_destroy(session);
  return status;
}
