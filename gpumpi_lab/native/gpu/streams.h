/* Works out which stream a CUDA call means. These functions need no lock. */
#ifndef GPUMPI_STREAMS_H
#define GPUMPI_STREAMS_H

#include "calls.h"

/* Fill in the call's GPU and queue. Returns false if the call is only being captured into a graph. */
bool find_queue(struct gpu_call *call);

/* Call this when a stream or a context has ended, since a handle may then come back as another stream's. */
void forget_known_streams(void);

#endif
