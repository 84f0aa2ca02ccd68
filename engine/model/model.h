// A model as the rest of the engine sees it. A language model is a shape, weights, a list of ops,
// and a vocabulary. A U-Net has none of those, and runs only as a tensor op.
//
// It never changes once it is open, so any thread may read it.
#ifndef TD_MODEL_MODEL_H
#define TD_MODEL_MODEL_H

#include "engine/config.h"
#include "engine/info.h"
#include "engine/model/checkpoint.h"
#include "engine/text/tokenizer.h"
#include "kernels/step/batch.h"

#define TD_MAX_END_TOKENS 256

typedef enum {
    TD_STORED_VECTOR,     // [columns]; kept in f32
    TD_STORED_TABLE,      // [rows, columns]; kept in f32
    TD_STORED_MATRIX,     // [rows, columns]; kept in the model's dtype
    TD_STORED_TRANSPOSED, // a matrix that the file holds as [columns, rows]
} td_stored_form;

// A weight in its checkpoint: F32, F16 or BF16, and perhaps not aligned.
typedef struct {
    const td_safetensor *tensor;
    td_stored_form form;
    int rows;
    int columns;
} td_stored_weight;

typedef struct {
    char *name;
    char *source;
    const char *architecture;
    td_fingerprint fingerprint;
    struct td_unet *unet; // NULL in a language model. With one, all that follows is zero

    const char *optional_prefix; // of its weights' names
    td_checkpoint *checkpoint;
    td_model_shape shape;

    td_stored_weight *weights;
    size_t weight_count;
    size_t weight_capacity;
    td_step_op *ops;
    size_t op_count;
    size_t op_capacity;

    td_tokenizer *tokenizer; // NULL if the model takes only ids
    td_error text_refusal;   // and then, why
    size_t longest_piece;    // the most bytes that one token adds to a reply
    int32_t start_token;     // -1 if there is none
    int32_t end_tokens[TD_MAX_END_TOKENS];
    int end_token_count;
    int32_t *silent_tokens; // ids below shape.sampled_vocabulary that have no text
    size_t silent_count;
} td_model;

// `dtype` may be TD_DTYPE_NONE, for "auto". Close the model even if this fails.
td_status td_model_open(td_model *model, td_model_source source, td_dtype dtype, td_error *error);
void td_model_close(td_model *model);

// The name that a model has unless it is given another.
td_text td_default_model_name(td_text source);

// Refuses a U-Net.
td_status td_require_language(const td_model *model, td_error *error);

// By its name in the checkpoint, with or without the prefix that some checkpoints have.
td_status td_model_find_weight(size_t *index, const td_model *model, td_text name, td_error *error);

// For tensor ops, given the weights on a device.
td_model_view td_model_view_of(const td_model *model, const td_weight *weights,
                               void *const *narrow_biases);

td_model_info td_model_describe(const td_model *model);
bool td_model_is_end_token(const td_model *model, int32_t id);
bool td_model_is_silent(const td_model *model, int32_t id); // has no text, so is never sampled

// Bytes on a device: of all weights, and of one KV page in all layers.
uint64_t td_model_weight_bytes(const td_model *model);
uint64_t td_model_page_bytes(const td_model *model);

// How a back end holds a weight. The result has no data yet.
td_weight td_weight_layout(const td_stored_weight *stored);
td_dtype td_weight_dtype(const td_stored_weight *stored, const td_model_shape *shape);
size_t td_weight_bytes(const td_stored_weight *stored, const td_model_shape *shape);

#endif
