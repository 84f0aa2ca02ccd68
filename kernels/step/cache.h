// The layout of the KV cache: [page, layer, KV head, key or value, position, head stride].
//
// A page holds all layers, so a model can see any block of memory as an array of its own pages. The
// positions that a sequence has not written yet may hold any bytes, and no kernel may use them.
#ifndef TD_KERNELS_STEP_CACHE_H
#define TD_KERNELS_STEP_CACHE_H

#include "kernels/step/model.h"

#define TD_PAGE_POSITIONS 32

// A query, a key or a value is always written whole, with zeros up to this size.
TD_SHARED int td_head_stride(const td_model_shape *shape)
{
    return TD_ROUND_UP(shape->head_size, 16);
}

TD_SHARED int td_query_width(const td_model_shape *shape)
{
    return shape->heads * td_head_stride(shape);
}

TD_SHARED int td_pages_for(int positions)
{
    return TD_DIVIDE_UP(positions, TD_PAGE_POSITIONS);
}

// Elements from one head's keys to its values.
TD_SHARED int td_values_offset(const td_model_shape *shape)
{
    return TD_PAGE_POSITIONS * td_head_stride(shape);
}

TD_SHARED size_t td_layer_elements(const td_model_shape *shape)
{
    return (size_t)shape->kv_heads * 2 * td_values_offset(shape);
}

TD_SHARED size_t td_page_elements(const td_model_shape *shape)
{
    return shape->layers * td_layer_elements(shape);
}

// Bytes from the start of a page to one of its layers. A pass has room for one, which each uses.
TD_SHARED size_t td_layer_start(const td_model_shape *shape, int layer)
{
    return layer % shape->layers * td_layer_elements(shape) * (shape->dtype == TD_F32 ? 4 : 2);
}

// Elements from a cell's first key to that of a KV head, or from kv_heads on to a value.
TD_SHARED int td_cached_offset(const td_model_shape *shape, int head)
{
    const int is_value = head >= shape->kv_heads;

    return (2 * (head - is_value * shape->kv_heads) + is_value) * td_values_offset(shape);
}

// Elements from a layer's start in page 0 to a head's key. A cell is page * TD_PAGE_POSITIONS + the
// position within the page.
TD_SHARED size_t td_key_offset(const td_model_shape *shape, int cell, int kv_head)
{
    const int line = 2 * kv_head * TD_PAGE_POSITIONS + cell % TD_PAGE_POSITIONS;

    return cell / TD_PAGE_POSITIONS * td_page_elements(shape) +
           (size_t)line * td_head_stride(shape);
}

#endif
