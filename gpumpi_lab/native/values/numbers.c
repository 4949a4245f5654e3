#include "numbers.h"

#include <stdlib.h>
#include <string.h>

#include "../table.h"
#include "../writer.h"

enum { DECIMAL = 10 };

static const uint32_t float_sign = 0x80000000, float_exponent = 0x7f800000;
static const uint64_t double_sign = 0x8000000000000000, double_exponent = 0x7ff0000000000000;

static struct table patterns;

/* Fortran's types have the sizes that its compiler gave them, so a width follows from the size. */
static void classify(struct pattern *pattern, struct element_run *run)
{
    const char *name = text_of(run->name);
    bool is_complex = strstr(name, "COMPLEX"), is_pair = strstr(name, "MPI_2");
    if (!strcmp(name, "MPI_BYTE") || !strcmp(name, "MPI_PACKED") || !strcmp(name, "MPI_CHAR"))
        pattern->has_bytes = true;
    if (!is_complex && !strstr(name, "FLOAT") && !strstr(name, "DOUBLE") && !strstr(name, "REAL")) return;
    unsigned numbers = (is_complex ? 2 : 1) * (is_pair ? 2 : 1);
    uint64_t width = (run->size - (strstr(name, "_INT") ? sizeof(int) : 0)) / numbers;
    if (width == sizeof(float) || width == sizeof(double)) {
        run->numbers = numbers;
        run->width = (unsigned)width;
        pattern->has_numbers = true;
    } else {
        pattern->has_odd_precision = true;
    }
}

/* mpi/signatures.h describes the text. */
static struct pattern *parse(const char *text)
{
    size_t count = 0;
    for (const char *next = text; *next; next++) count += *next == ' ';
    struct pattern *pattern = count ? calloc(1, sizeof *pattern + count * sizeof *pattern->runs) : NULL;
    if (!pattern) return NULL;
    for (const char *space = strchr(text, ' '); space && pattern->count < count; space = strchr(space + 1, ' ')) {
        char *next = NULL;
        struct element_run *run = &pattern->runs[pattern->count++];
        run->length = strtoull(space + 1, &next, DECIMAL);
        run->size = strtoull(next + 1, &next, DECIMAL);
        run->name = name_of_bytes(next + 1, strcspn(next + 1, " "));
        classify(pattern, run);
    }
    return pattern;
}

const struct pattern *pattern_of(name_t signature)
{
    struct pattern *pattern = table_get(&patterns, signature);
    if (pattern) return pattern;
    pattern = parse(text_of(signature));
    if (pattern && table_put(&patterns, signature, pattern)) return pattern;
    free(pattern);
    return NULL;
}

uint64_t count_elements(const struct pattern *pattern, uint64_t bytes)
{
    uint64_t elements = 0, pattern_bytes = 0;
    for (const struct element_run *run = pattern->runs; run < pattern->runs + pattern->count; run++) {
        elements += run->length;
        pattern_bytes += run->length * run->size;
    }
    return pattern_bytes ? bytes / pattern_bytes * elements : 0;
}

static void add_find(struct finds *finds, bool is_nan, struct find found)
{
    struct find *first = is_nan ? &finds->nan : &finds->infinity;
    if (!first->is_found) *first = found;
}

/* Only the bits are looked at, since the program may have asked for a trap on arithmetic with a NaN. */
static void search_run(const struct element_run *run, const char *data, uint64_t elements, uint64_t first_index,
                       struct finds *finds)
{
    for (uint64_t i = 0; i < elements; i++)
        for (size_t part = 0; part < run->numbers; part++) {
            const char *number = data + i * run->size + part * run->width;
            if (run->width == sizeof(double)) {
                uint64_t bits;
                memcpy(&bits, number, sizeof bits);
                if ((bits & double_exponent) != double_exponent) continue;
                add_find(finds, (bits & ~double_sign) != double_exponent,
                         (struct find){true, bits >= double_sign, first_index + i, run->name});
            } else {
                uint32_t bits;
                memcpy(&bits, number, sizeof bits);
                if ((bits & float_exponent) != float_exponent) continue;
                add_find(finds, (bits & ~float_sign) != float_exponent,
                         (struct find){true, bits >= float_sign, first_index + i, run->name});
            }
        }
}

void find_non_finite(const struct pattern *pattern, const char *data, size_t bytes, uint64_t first_index,
                     struct finds *finds)
{
    for (size_t i = 0; pattern->runs[i].size && pattern->runs[i].size <= bytes; i = (i + 1) % pattern->count) {
        const struct element_run *run = &pattern->runs[i];
        uint64_t elements = bytes / run->size;
        if (pattern->count > 1 && run->length < elements) elements = run->length;
        if (run->numbers) search_run(run, data, elements, first_index, finds);
        data += elements * run->size;
        bytes -= elements * run->size;
        first_index += elements;
    }
}
