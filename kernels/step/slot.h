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
} td_sampling;

// The parts of a slot lie one after another, so that one copy takes it to a device.
typedef struct {
    td_sampling *sampling;
    int32_t *pages;  // the device adds the page of each row that it runs
    int32_t *tokens; // [context]; the device adds each token that it samples
    td_candidate *biases;
} td_slot;

TD_SHARED size_t td_slot_bytes(const td_model_shape *shape)
{
    const size_t ids = (size_t)td_pages_for(shape->context) + shape->context;

    return TD_ROUND_UP(sizeof(td_sampling) + ids * 4 + shape->max_biases * sizeof(td_candidate),
                       128);
}

TD_SHARED td_slot td_slot_at(void *slots, const td_model_shape *shape, int index)
{
    td_slot slot;

    slot.sampling = (td_sampling *)((char *)slots + index * td_slot_bytes(shape));
    slot.pages = (int32_t *)(slot.sampling + 1);
    slot.tokens = slot.pages + td_pages_for(shape->context);
    slot.biases = (td_candidate *)(slot.tokens + shape->context);
    return slot;
}

#endif
