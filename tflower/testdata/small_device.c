/* Stands in front of the Vulkan loader, and makes its device behave as a small GPU may.
 *
 * LOADER is the real one. The file STATE holds three 64-bit numbers, which a test reads and writes:
 * the bytes that the device has, the bytes in use, and whether its watchdog has fired.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4, MOST_BLOCKS = 4096 };

typedef void *Lookup(void *, const char *);
struct Request { int kind; void *next; uint64_t size; };

static struct { uint64_t capacity, used, is_lost; } *state;
static struct { uint64_t memory, size; } blocks[MOST_BLOCKS];
static Lookup *in_instance, *in_device;

static int allocate(void *device, struct Request *request, void *hooks, uint64_t *memory) {
  int (*real)(void *, void *, void *, void *) = in_device(device, "vkAllocateMemory");
  if (state->used + request->size > state->capacity) return OUT_OF_DEVICE_MEMORY;
  int status = real(device, request, hooks, memory), n = 0;
  if (status) return status;
  while (blocks[n].size) n++;
  blocks[n].memory = *memory;
  state->used += blocks[n].size = request->size;
  return 0;
}

static void release(void *device, uint64_t memory, void *hooks) {
  void (*real)(void *, uint64_t, void *) = in_device(device, "vkFreeMemory");
  for (int n = 0; n < MOST_BLOCKS; n++) {
    if (blocks[n].memory == memory) {
      state->used -= blocks[n].size;
      blocks[n].size = 0;
    }
  }
  real(device, memory, hooks);
}

static int (*real_submit)(void *, uint32_t, void *, uint64_t);

static int submit(void *queue, uint32_t count, void *batches, uint64_t fence) {
  return state->is_lost ? DEVICE_LOST : real_submit(queue, count, batches, fence);
}

static void *look_in_device(void *device, const char *name) {
  if (!strcmp(name, "vkAllocateMemory")) return allocate;
  if (!strcmp(name, "vkFreeMemory")) return release;
  if (strcmp(name, "vkQueueSubmit")) return in_device(device, name);
  real_submit = in_device(device, name);
  return submit;
}

void *vkGetInstanceProcAddr(void *instance, const char *name) {
  if (!state) {
    state = mmap(0, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, open(STATE, O_RDWR), 0);
    in_instance = dlsym(dlopen(LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
  }
  if (strcmp(name, "vkGetDeviceProcAddr")) return in_instance(instance, name);
  in_device = in_instance(instance, name);
  return look_in_device;
}
