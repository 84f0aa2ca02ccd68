// A model as the rest of the engine sees it. A language model is a shape, weights, a list of ops,
// and a vocabulary. A U-Net has none of those, and runs only as a tensor op.
//
// It never changes once it is served, so any thread may read it.
#ifndef TD_MODEL_MODEL_H
#define TD_MODEL_MODEL_H

#include "engine/config.h"
#include "engine/info.h"
#include "engine/model/checkpoint/checkpoint.h"
#include "engine/model/recipe.h"
#include "engine/text/tokenizer.h"
#include "kernels/step/batch.h"

#define TD_MAX_END_TOKENS 256

// How a family's checkpoints name their tensors. All but the prefix are names that follow it.
typedef struct {
    const char *prefix;   // transformers' own, which clients may put before a weight's name too
    const char *anchor;   // a tensor that is always stored, and so shows a checkpoint's prefix
    const char *heads[2]; // the names that the head may have
    bool is_tied;         // the config says that the head is the embedding

    // A stored tensor whose name begins with one of these must be used.
    const char *modules[5];

    // How the names of a layer after the last would begin, and the setting that rules them out.
    char surplus_layer[32];
    const char *layers_key;
} td_naming;

// How a model that pools takes its texts, and what becomes of its vectors.
typedef struct {
    bool reranks;        // it takes pairs of texts, and gives a score
    bool has_raw_scores; // no sigmoid follows
    bool normalizes;
    int width; // of an embedding, unless the call says. It may be less than the vector's

    int max_length;  // in tokens; 0 leaves it to the tokenizer
    json_t *prompts; // an object of texts by name, or NULL
    td_text default_prompt;
    bool skips_prompt; // its rows are not pooled

    // In an encoder.
    int32_t padding_token; // positions count on from this id, which has its own; or -1
    bool has_second_type;
} td_embedder;

typedef struct {
    char *name;
    char *source;
    const char *architecture;
    td_fingerprint fingerprint;
    struct td_unet *unet; // NULL in a language model. With one, all that follows is zero

    td_naming naming;
    td_name_prefix stored_prefix; // what its checkpoint has in place of naming.prefix
    bool overflows_f16;           // its family is known to
    td_checkpoint *checkpoint;    // NULL once it is loaded
    td_model_shape shape;
    td_quantization quantization;    // that was asked for
    const char *stored_quantization; // the GGUF type of most of its weights, or NULL
    td_embedder embedder;            // if shape.vector_width is not 0

    td_recipe *weights;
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
    struct td_grammar_cache *grammars; // if it generates text. It changes, under a lock of its own

    struct td_model_chat *chat; // NULL if it cannot chat
    const char *chat_template;  // the source of its usual one
    td_error chat_refusal;      // why one that generates cannot chat
} td_model;

// Shortens a longer context, before the model is on any device. Long texts are then scored in other
// windows, so the fingerprint changes too.
void td_model_limit_context(td_model *model, int context);

static inline bool td_model_has_cache(const td_model *model)
{
    return !model->unet && !model->shape.is_encoder;
}

// Refuses a U-Net.
td_status td_require_language(const td_model *model, td_error *error);

// A bit for each td_model_task that it can do.
uint32_t td_model_tasks(const td_model *model);

// Refuses a model that cannot do the task, and says what it can do.
td_status td_require_task(const td_model *model, td_model_task task, td_error *error);

// Such as "generate and score".
typedef struct {
    char text[64];
} td_task_list;

td_task_list td_list_tasks(const td_model *model);

// Finds a stored tensor, with or without the prefix that some checkpoints have: the weight that
// holds it, and which part of that it is.
td_status td_model_find_weight(size_t *index, int *part, const td_model *model, td_text name,
                               td_error *error);

// For tensor ops, given the weights on a device.
td_model_view td_model_view_of(const td_model *model, const td_weight *weights);

td_model_info td_model_describe(const td_model *model);
bool td_model_is_end_token(const td_model *model, int32_t id);
bool td_model_is_silent(const td_model *model, int32_t id); // has no text, so is never sampled

// Bytes on a device: of all weights, and of one KV page in all layers.
uint64_t td_model_weight_bytes(const td_model *model);
uint64_t td_model_page_bytes(const td_model *model);

#endif
