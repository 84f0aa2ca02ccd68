// A slot: what a device knows about one running sequence.
#ifndef TD_KERNELS_STEP_SLOT_H
#define TD_KERNELS_STEP_SLOT_H

#include "kernels/step/cache.h"

typedef struct {
    int32_t id;
    float value;
} td_candidate;

typedef struct {
    uint64_t seed;
    int32_t known; // tokens that were given; later ones are sampled
    float scale;   // log2(e) / temperature; 0 is greedy
    int32_t top_k; // 0 is off
    float top_p;
    float max_gap; // how far below the best logit min_p lets a token lie
    float repetition_penalty;
    float frequency_penalty;
    float presence_penalty;
    int32_t bias_count;       // an id appears twice only as a bias and as an early one
    int32_t early_bias_count; // the last ones, which hold only for the first `min_tokens` samples
    int32_t min_tokens;
    int32_t top_count; // best candidates to report
    bool stats;
    bool logprobs; // set whenever top_count or stats is
    bool masked;   // each token is drawn from those that the slot's mask allows
    bool steered;  // the slot's vector joins the residual stream, before this layer
    int32_t steered_layer;
} td_sampling;

// A mask is made of lines of this many words.
#define TD_MASK_LINE 32

// The tokens that may come next. The host writes it while a step is already running, so a GPU reads
// it from the host's own slot, and never waits for it.
typedef struct {
    int32_t length; // of the sequence that it is for. The host writes this last
    int32_t unused[TD_MASK_LINE - 1];
} td_mask;

// A bit for each id follows.
TD_SHARED uint32_t *td_mask_bits(td_mask *mask)
{
    return (uint32_t *)(mask + 1);
}

TD_SHARED size_t td_mask_bytes(const td_model_shape *shape)
{
    return sizeof(td_mask) * (1 + TD_DIVIDE_UP((size_t)shape->vocabulary, 32 * TD_MASK_LINE));
}

// The parts of a slot lie one after another, so that one copy takes it to a device.
typedef struct {
    td_sampling *sampling;
    int32_t *pages;  // the device adds the page of each row that it runs
    int32_t *tokens; // [context]; the device adds each token that it samples
    td_candidate *biases;
    float *steering; // like a row of the residual
    td_mask *mask;
} td_slot;

TD_SHARED size_t td_slot_bytes(const td_model_shape *shape)
{
    const size_t ids = (size_t)td_pages_for(shape->context) + shape->context;

    return TD_ROUND_UP(sizeof(td_sampling) + ids * 4 + shape->max_biases * sizeof(td_candidate),
                       128) +
           td_padded(shape->width) * sizeof(float) + td_mask_bytes(shape);
}

TD_SHARED td_slot td_slot_at(void *slots, const td_model_shape *shape, int index)
{
    td_slot slot;

    slot.sampling = (td_sampling *)((char *)slots + index * td_slot_bytes(shape));
    slot.pages = (int32_t *)(slot.sampling + 1);
    slot.tokens = slot.pages + td_pages_for(shape->context);
    slot.biases = (td_candidate *)(slot.tokens + shape->context);
    slot.mask = (td_mask *)((char *)slot.sampling + td_slot_bytes(shape) - td_mask_bytes(shape));
    slot.steering = (float *)slot.mask - td_padded(shape->width);
    return slot;
}

// What a slot adds to each of its rows before this layer, or NULL.
TD_SHARED const float *td_steering_at(td_slot slot, int layer)
{
    return slot.sampling->steered && slot.sampling->steered_layer == layer ? slot.steering : NULL;
}

#endif
