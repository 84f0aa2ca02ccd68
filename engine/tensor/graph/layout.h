// Places a graph's intermediates in one block. Those that never live together may share bytes.
#ifndef TD_TENSOR_GRAPH_LAYOUT_H
#define TD_TENSOR_GRAPH_LAYOUT_H

#include "proto/core/base.h"

// A value lives from the node that makes it to the last that reads it, both included.
typedef struct {
    uint64_t size;
    size_t first;
    size_t last;
    uint64_t offset; // the result
} td_span;

// The spans come in order of `first`. Offsets are sums of sizes, so they are as aligned as those.
// Returns false if memory is short. The total saturates, and is then more than any device has.
bool td_lay_out(td_span *spans, size_t count, uint64_t *total);

#endif
