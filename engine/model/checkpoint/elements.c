// Unpacks each type of block into levels around zero, with scales and offsets.
#include "engine/model/checkpoint/elements.h"

// The values that share a scale, in all types but Q6_K.
#define GROUP 32

// Some of a td_levels.
typedef struct {
    int32_t *restrict levels;
    float *scales;
    float *offsets;
} unpacked;

static float half_at(const uint8_t *bytes)
{
    return td_f16_to_float((uint16_t)(bytes[0] | bytes[1] << 8));
}

static void set_group(unpacked out, int group, float scale, float offset)
{
    for (int i = 0; i < GROUP / TD_LEVELS_PER_SCALE; i++) {
        out.scales[group * GROUP / TD_LEVELS_PER_SCALE + i] = scale;
        out.offsets[group * GROUP / TD_LEVELS_PER_SCALE + i] = offset;
    }
}

// ---- Blocks of one group ----

// A scale, and 32 signed bytes.
static void unpack_q8_0(unpacked out, const uint8_t *restrict block)
{
    set_group(out, 0, half_at(block), 0);
    for (int i = 0; i < GROUP; i++) {
        out.levels[i] = (block[2 + i] ^ 128) - 128;
    }
}

// A scale; perhaps the value of code 0; perhaps the fifth bit of each code; and 16 bytes, whose low
// halves are the first 16 codes. Without that value, the middle code stands for zero.
static inline void unpack_nibbles(unpacked out, const uint8_t *restrict block, int bits,
                                  bool has_least)
{
    const int zero = 1 << (bits - 1);
    const float scale = half_at(block);
    const uint8_t *fifths = block + (has_least ? 4 : 2);
    const uint8_t *nibbles = fifths + (bits == 5 ? GROUP / 8 : 0);

    set_group(out, 0, scale, has_least ? half_at(block + 2) + scale * (float)zero : 0);
    for (int i = 0; i < GROUP / 2; i++) {
        out.levels[i] = (nibbles[i] & 15) - zero;
        out.levels[GROUP / 2 + i] = (nibbles[i] >> 4) - zero;
    }
    for (int i = 0; bits == 5 && i < GROUP; i++) {
        out.levels[i] += (fifths[i / 8] >> i % 8 & 1) << 4;
    }
}

// ---- Blocks of 256 ----

// The 6-bit factor of a group's scale, or with `factors` four bytes on, of its least value. Those
// of the last four groups have their low bits in the last four of twelve bytes.
static int group_factor(const uint8_t *factors, const uint8_t *low_bits, int shift, int group)
{
    return group < 4 ? factors[group] & 63
                     : (low_bits[group - 4] >> shift & 15) | (factors[group - 4] >> 6) << 4;
}

// A unit for the scales and one for the negated least values; twelve bytes of factors; perhaps 32
// bytes with a fifth bit for each group; and 32 bytes of nibbles for each two groups.
static inline void unpack_k_nibbles(unpacked out, const uint8_t *restrict block, int bits)
{
    const int zero = 1 << (bits - 1);
    const uint8_t *fifths = block + 16;
    const uint8_t *nibbles = fifths + (bits == 5 ? GROUP : 0);

    for (int group = 0; group < 8; group++) {
        const float scale = half_at(block) * (float)group_factor(block + 4, block + 12, 0, group);
        const float least =
            -half_at(block + 2) * (float)group_factor(block + 8, block + 12, 4, group);

        set_group(out, group, scale, least + scale * (float)zero);
        for (int i = 0; i < GROUP; i++) {
            const int low = nibbles[group / 2 * GROUP + i] >> group % 2 * 4 & 15;
            const int high = bits == 5 ? fifths[i] >> group & 1 : 0;

            out.levels[group * GROUP + i] = (high << 4 | low) - zero;
        }
    }
}

// For each half, 64 bytes of nibbles; for each half, 32 bytes with two more bits for each of its
// quarters; a signed factor for each 16 values; and the unit of those.
static void unpack_q6_k(unpacked out, const uint8_t *restrict block)
{
    for (int run = 0; run < 8; run++) {
        const int half = run / 4;
        const int quarter = run % 4;

        for (int i = 0; i < GROUP; i++) {
            const int low = block[64 * half + quarter % 2 * GROUP + i] >> quarter / 2 * 4 & 15;
            const int high = block[128 + GROUP * half + i] >> 2 * quarter & 3;

            out.levels[run * GROUP + i] = (high << 4 | low) - 32;
        }
    }
    for (int i = 0; i < 16; i++) {
        out.scales[i] = half_at(block + 208) * (float)(int8_t)block[192 + i];
        out.offsets[i] = 0;
    }
}

// ---- Any type ----

static void unpack_block(unpacked out, td_gguf_type_id type, const uint8_t *block)
{
    switch (type) {
    case TD_GGUF_Q4_0:
    case TD_GGUF_Q4_1:
        unpack_nibbles(out, block, 4, type == TD_GGUF_Q4_1);
        break;
    case TD_GGUF_Q5_0:
    case TD_GGUF_Q5_1:
        unpack_nibbles(out, block, 5, type == TD_GGUF_Q5_1);
        break;
    case TD_GGUF_Q4_K:
        unpack_k_nibbles(out, block, 4);
        break;
    case TD_GGUF_Q5_K:
        unpack_k_nibbles(out, block, 5);
        break;
    case TD_GGUF_Q6_K:
        unpack_q6_k(out, block);
        break;
    default:
        unpack_q8_0(out, block);
        break;
    }
}

td_weight_format td_stored_format(const td_stored_tensor *tensor)
{
    switch (tensor->quantized ? tensor->quantized->id : TD_GGUF_F32) {
    case TD_GGUF_Q4_0:
        return TD_INT4_32;
    case TD_GGUF_Q4_1:
    case TD_GGUF_Q4_K:
        return TD_INT4_32_OFFSET;
    case TD_GGUF_Q5_0:
    case TD_GGUF_Q8_0:
        return TD_INT8_32;
    case TD_GGUF_Q5_1:
    case TD_GGUF_Q5_K:
    case TD_GGUF_Q6_K:
        return TD_INT8_16_OFFSET;
    default:
        return TD_PLAIN;
    }
}

size_t td_stored_bytes(const td_stored_tensor *tensor, size_t count)
{
    const td_gguf_type *type = tensor->quantized;

    return type ? count / type->block_values * type->block_bytes
                : count * td_dtype_size(tensor->header->dtype);
}

size_t td_stored_count(const td_stored_tensor *tensor, size_t bytes)
{
    const td_gguf_type *type = tensor->quantized;

    return type ? bytes / type->block_bytes * type->block_values
                : bytes / td_dtype_size(tensor->header->dtype);
}

void td_stored_unpack(td_levels *out, const td_stored_tensor *tensor, const char *in, size_t count)
{
    const td_gguf_type *type = tensor->quantized;

    for (size_t i = 0; i < count; i += type->block_values, in += type->block_bytes) {
        const size_t run = i / TD_LEVELS_PER_SCALE;

        unpack_block((unpacked){out->levels + i, out->scales + run, out->offsets + run}, type->id,
                     (const uint8_t *)in);
    }
}

static void apply_scales(float *restrict out, const td_levels *restrict in, size_t count)
{
    for (size_t run = 0; run < count / TD_LEVELS_PER_SCALE; run++) {
        for (size_t i = 0; i < TD_LEVELS_PER_SCALE; i++) {
            const size_t at = run * TD_LEVELS_PER_SCALE + i;

            out[at] = in->scales[run] * (float)in->levels[at] + in->offsets[run];
        }
    }
}

void td_stored_widen(float *out, const td_stored_tensor *tensor, const char *in, size_t count)
{
    if (!tensor->quantized) {
        td_best_vector_kernels()->widen(out, in, tensor->header->dtype, count);
        return;
    }
    for (size_t first = 0; first < count; first += TD_MAX_LEVELS) {
        const size_t own = TD_MIN(count - first, TD_MAX_LEVELS);
        td_levels levels;

        td_stored_unpack(&levels, tensor, in + td_stored_bytes(tensor, first), own);
        apply_scales(out + first, &levels, own);
    }
}
