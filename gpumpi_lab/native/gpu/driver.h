/* Calls the CUDA driver that the program has loaded. The recorder neither loads nor initialises it. */
#ifndef GPUMPI_DRIVER_H
#define GPUMPI_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "memory.h"
#include "order.h"

enum { CUDA_SUCCESS = 0, CUDA_ERROR_NOT_READY = 600, CU_STREAM_LEGACY = 1, CU_STREAM_PER_THREAD = 2 };

/* Not 0 while this thread makes a call of the recorder's own, which is not to be recorded. */
extern __thread int own_call_depth;
/* How many streams are being captured into graphs, as far as is known. A wait would ruin such a capture. */
extern int open_captures;

/* Return whether the driver is loaded, which the functions below require. */
bool find_driver(void);

/* Return a number such as 13000. */
int driver_version(void);
const char *error_name(int result);
struct allocation ask_about_pointer(uintptr_t address);

uintptr_t current_context(void);
bool primary_context_is_active(int device);
/* Fill in the GPU and the kind of a stream that the program made. Returns false if the driver does not know it. */
bool ask_about_stream(struct stream *stream);
bool is_being_captured(uintptr_t stream);

/* Write the sizes of a kernel's parameters, and return how many there are, or -1 if the driver cannot tell. */
int ask_about_parameters(uintptr_t kernel, uint16_t *sizes, int limit);

/* Copy between any two kinds of memory, without waiting for the program's work. */
bool copy_aside(uintptr_t target, uintptr_t source, size_t bytes, uintptr_t gpu_address);

/* Wait for all work of a context. Returns CUDA_ERROR_NOT_READY if time runs out, or if that cannot be told. */
int finish_context(uintptr_t context, double seconds);

#endif
