/* Writes into the record what was seen in buffers. These functions need the lock. */
#ifndef GPUMPI_VALUE_LOG_H
#define GPUMPI_VALUE_LOG_H

#include "contents.h"

/* Count a call that moves data. The result has no position among the checksums yet. */
struct data_call count_data_call(name_t site, name_t name);

/* Give a buffer its position among the checksums. The flags are of enum value_flag. */
uint64_t reserve_checksum(uint16_t data_site, int32_t peer, uint8_t flags);
void log_checksum(const struct contents *contents, uint64_t hash);

/* Keep the find, unless its data site has had one like it. The flags are of enum value_flag. */
void log_sighting(const struct contents *contents, const struct find *find, uint16_t flags);

#endif
