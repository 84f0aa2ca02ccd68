// Writes numbers as JSON. A reply of vectors is little else, and printf would take thirty times
// as long.
#ifndef TD_SERVER_HTTP_NUMBERS_H
#define TD_SERVER_HTTP_NUMBERS_H

#include "proto/core/buffer.h"

// Values must be finite. Each gets up to nine digits, which always read back as the same f32.
void td_write_float(td_buffer *out, float value);
void td_write_floats(td_buffer *out, const float *values, size_t count); // as a list

void td_write_count(td_buffer *out, size_t count);

void td_write_base64(td_buffer *out, const void *data, size_t size); // as a string

#endif
