// Writes bytes as a JSON string, in base64.
#ifndef TD_SERVER_HTTP_BASE64_H
#define TD_SERVER_HTTP_BASE64_H

#include "proto/core/buffer.h"

void td_write_base64(td_buffer *out, const void *data, size_t size);

#endif
