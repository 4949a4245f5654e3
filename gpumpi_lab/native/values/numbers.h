/* Finds NaNs and infinities in data that lies as MPI_Pack would leave it. */
#ifndef GPUMPI_NUMBERS_H
#define GPUMPI_NUMBERS_H

#include <stdbool.h>
#include <stddef.h>

#include "../record.h"

/* A datatype's signature, with what is known of the floating-point numbers in it. It is never freed. */
struct pattern {
    bool has_numbers, has_bytes, has_odd_precision;
    size_t count;
    struct element_run {
        uint64_t length, size;
        name_t name;
        unsigned numbers, width; /* at the start of each element: how many, and of how many bytes */
    } runs[];
};

struct find {
    bool is_found, is_negative;
    uint64_t index; /* of the element */
    name_t element;
};

/* The first of each sort. */
struct finds {
    struct find nan, infinity;
};

/* Return NULL if the signature is not known. This needs the lock. */
const struct pattern *pattern_of(name_t signature);

/* Return how many basic elements so many bytes hold. They must be a whole number of the pattern's repeats. */
uint64_t count_elements(const struct pattern *pattern, uint64_t bytes);

/* Add what the data holds to what has been found so far. It begins with the pattern, at the element `first_index`. */
void find_non_finite(const struct pattern *pattern, const char *data, size_t bytes, uint64_t first_index,
                     struct finds *finds);

#endif
