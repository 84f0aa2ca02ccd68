// The types of parameter that tensor calls take.
#ifndef TD_SERVER_TENSOR_TYPES_H
#define TD_SERVER_TENSOR_TYPES_H

#include "server/params/param.h"

td_value_reader td_read_bytes, td_read_tensor, td_read_inputs, td_read_attributes, td_read_keep,
    td_read_span, td_read_spans, td_read_nodes;

#endif
