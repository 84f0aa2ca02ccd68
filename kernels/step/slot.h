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

// The most guessed tokens that one step checks for one sequence.
#define TD_MAX_DRAFTS 7

// A mask is made of lines of this many words.
#define TD_MASK_LINE 32

// Which tokens may come next, and after each draft. The host writes them while a step is already
// running, so a GPU reads them from the host's own slot, and never waits for them.
typedef struct {
    uint64_t lengths; // see td_mask_lengths. The host writes this last
    uint32_t unused[TD_MASK_LINE - 2];
} td_masks; // each mask follows, with a bit for each id

// Says that there are `count` masks, and that the first is for a sequence of `length` tokens.
TD_SHARED uint64_t td_mask_lengths(int length, int count)
{
    return (uint64_t)count << 32 | (uint32_t)length;
}

// Which of them is for this length, or -1.
TD_SHARED int td_mask_index(uint64_t lengths, int length)
{
    const uint32_t index = (uint32_t)length - (uint32_t)lengths;

    return index < lengths >> 32 ? (int)index : -1;
}

TD_SHARED size_t td_mask_words(const td_model_shape *shape)
{
    return TD_DIVIDE_UP((size_t)shape->vocabulary, 32 * TD_MASK_LINE) * TD_MASK_LINE;
}

TD_SHARED uint32_t *td_mask_bits(td_masks *masks, const td_model_shape *shape, int index)
{
    return (uint32_t *)(masks + 1) + index * td_mask_words(shape);
}

// A slot that has no room for biases never samples.
TD_SHARED size_t td_masks_bytes(const td_model_shape *shape)
{
    const size_t each = td_mask_words(shape) * sizeof(uint32_t);

    return shape->max_biases > 0 ? sizeof(td_masks) + (1 + TD_MAX_DRAFTS) * each : 0;
}

// The parts of a slot lie one after another, so that one copy takes it to a device.
typedef struct {
    td_sampling *sampling;
    int32_t *pages;  // the device adds the page of each row that it runs
    int32_t *tokens; // [context]; the device adds each token that it samples
    td_candidate *biases;
    float *steering; // like a row of the residual
    td_masks *masks;
} td_slot;

TD_SHARED size_t td_slot_bytes(const td_model_shape *shape)
{
    const size_t ids = (size_t)td_pages_for(shape->context) + shape->context;

    return TD_ROUND_UP(sizeof(td_sampling) + ids * 4 + shape->max_biases * sizeof(td_candidate),
                       128) +
           td_padded(shape->width) * sizeof(float) + td_masks_bytes(shape);
}

TD_SHARED td_slot td_slot_at(void *slots, const td_model_shape *shape, int index)
{
    td_slot slot;

    slot.sampling = (td_sampling *)((char *)slots + index * td_slot_bytes(shape));
    slot.pages = (int32_t *)(slot.sampling + 1);
    slot.tokens = slot.pages + td_pages_for(shape->context);
    slot.biases = (td_candidate *)(slot.tokens + shape->context);
    slot.masks = (td_masks *)((char *)slot.sampling + td_slot_bytes(shape) - td_masks_bytes(shape));
    slot.steering = (float *)slot.masks - td_padded(shape->width);
    return slot;
}

// What a slot adds to each of its rows before this layer, or NULL.
TD_SHARED const float *td_steering_at(td_slot slot, int layer)
{
    return slot.sampling->steered && slot.sampling->steered_layer == layer ? slot.steering : NULL;
}

#endif
