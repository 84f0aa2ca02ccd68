// Writes numbers as JSON. A reply of scores or of vectors is little else, and printf would take
// fifty times as long.
#ifndef TD_CORE_JSON_NUMBER_H
#define TD_CORE_JSON_NUMBER_H

#include "proto/core/buffer.h"

void td_write_count(td_buffer *out, uint64_t count);

// Up to nine significant digits, which always read back as the same f32. NaN and the infinities are
// null.
void td_write_real(td_buffer *out, double value);
void td_write_floats(td_buffer *out, const float *values, size_t count); // as a list

// The same within room that the caller has made. They may change TD_NUMBER_ROOM bytes at `at`, and
// return the end of the number.
#define TD_NUMBER_ROOM 32
char *td_put_count(char *at, uint64_t count);
char *td_put_real(char *at, double value);

#endif
