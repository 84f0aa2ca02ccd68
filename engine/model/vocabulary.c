// Gives a model its tokenizer, its start and end tokens, and the ids that it may sample.
#include "engine/model/vocabulary.h"

#include "engine/text/grammar/grammar.h"
#include "engine/text/stream.h"
#include "proto/core/alloc.h"

bool td_model_is_end_token(const td_model *model, int32_t id)
{
    for (int i = 0; i < model->end_token_count; i++) {
        if (model->end_tokens[i] == id) {
            return true;
        }
    }
    return false;
}

// Ids outside the vocabulary are passed over: small models often keep the default of the one that
// they were cut from.
static bool is_in_vocabulary(const td_model *model, int64_t id)
{
    return id >= 0 && id < model->shape.vocabulary;
}

// A setting is one id, or a list of them.
static size_t count_ids(const json_t *setting)
{
    return json_is_array(setting) ? json_array_size(setting) : 1;
}

static int64_t id_at(const json_t *setting, size_t index)
{
    const json_t *item = json_is_array(setting) ? json_array_get(setting, index) : setting;

    return json_is_integer(item) ? json_integer_value(item) : -1;
}

// The id of <|endoftext|>, which starts and ends texts where no file names a token, or -1.
static int32_t usual_token(const td_model *model)
{
    static const char usual[] = "<|endoftext|>";

    for (int32_t id = 0; model->tokenizer && id < model->shape.vocabulary; id++) {
        const td_text piece = td_tokenizer_piece(model->tokenizer, id);

        if (piece.size == strlen(usual) && memcmp(piece.data, usual, piece.size) == 0) {
            return id;
        }
    }
    return -1;
}

// generation_config.json decides, then config.json, then the tokenizer.
static int32_t find_start_token(const td_model *model, const json_t *const configs[2])
{
    for (int file = 0; file < 2; file++) {
        const json_t *setting = json_object_get(configs[file], "bos_token_id");

        for (size_t i = 0; i < count_ids(setting); i++) {
            if (is_in_vocabulary(model, id_at(setting, i))) {
                return (int32_t)id_at(setting, i);
            }
        }
    }
    const int32_t own = model->tokenizer ? td_tokenizer_start_token(model->tokenizer) : -1;
    return is_in_vocabulary(model, own) ? own : usual_token(model);
}

static td_status add_end_token(td_model *model, int64_t id, td_error *error)
{
    if (!is_in_vocabulary(model, id) || td_model_is_end_token(model, (int32_t)id)) {
        return TD_OK;
    }
    if (model->end_token_count == TD_MAX_END_TOKENS) {
        return td_fail(error, TD_UNSUPPORTED, "eos_token_id lists more than %d tokens",
                       TD_MAX_END_TOKENS);
    }
    model->end_tokens[model->end_token_count++] = (int32_t)id;
    return TD_OK;
}

// Each token that any of the files names ends a reply.
static td_status find_end_tokens(td_model *model, const json_t *const configs[2], td_error *error)
{
    for (int file = 0; file < 2; file++) {
        const json_t *setting = json_object_get(configs[file], "eos_token_id");

        for (size_t i = 0; i < count_ids(setting); i++) {
            TD_TRY(add_end_token(model, id_at(setting, i), error));
        }
    }
    if (model->tokenizer) {
        TD_TRY(add_end_token(model, td_tokenizer_end_token(model->tokenizer), error));
    }
    return model->end_token_count > 0 ? TD_OK : add_end_token(model, usual_token(model), error);
}

bool td_model_is_silent(const td_model *model, int32_t id)
{
    return model->tokenizer && !td_tokenizer_piece(model->tokenizer, id).data &&
           !td_model_is_end_token(model, id);
}

static td_status survey_pieces(td_model *model, td_error *error)
{
    td_model_shape *shape = &model->shape;
    size_t capacity = 0;

    while (shape->sampled_vocabulary > 1 &&
           td_model_is_silent(model, shape->sampled_vocabulary - 1)) {
        shape->sampled_vocabulary--;
    }
    for (int32_t id = 0; id < shape->sampled_vocabulary; id++) {
        const size_t room = td_stream_room(td_tokenizer_decoding(model->tokenizer), id);

        model->longest_piece = TD_MAX(model->longest_piece, room);
        if (td_model_is_silent(model, id)) {
            if (!td_reserve(&model->silent_tokens, &capacity, model->silent_count + 1, sizeof id)) {
                return td_fail_memory(error);
            }
            model->silent_tokens[model->silent_count++] = id;
        }
    }
    return TD_OK;
}

// As in sentence-transformers, the modules' limit wins over the tokenizer's.
static void limit_input(td_model *model)
{
    const size_t stated = model->embedder.max_length > 0 ? (size_t)model->embedder.max_length
                          : model->tokenizer             ? td_tokenizer_max_length(model->tokenizer)
                                                         : SIZE_MAX;

    model->shape.context = (int)TD_MIN((size_t)model->shape.context, TD_MAX(stated, 1));
}

td_status td_load_vocabulary(td_model *model, td_error *error)
{
    const json_t *config = td_checkpoint_config(model->checkpoint);
    const json_t *const configs[] = {td_checkpoint_generation_config(model->checkpoint), config};
    const char *path = td_checkpoint_folder(model->checkpoint);
    const td_gguf *gguf = td_checkpoint_gguf(model->checkpoint);
    const td_status status =
        gguf ? td_tokenizer_load_gguf(&model->tokenizer, path, gguf, &model->text_refusal)
             : td_tokenizer_load(&model->tokenizer, path, config, &model->text_refusal);

    if (status == TD_NOT_FOUND || status == TD_UNSUPPORTED) {
        model->tokenizer = NULL;
    } else if (status != TD_OK) {
        model->tokenizer = NULL;
        *error = model->text_refusal;
        return status;
    }

    model->start_token = find_start_token(model, configs);
    TD_TRY(find_end_tokens(model, configs, error));

    model->shape.sampled_vocabulary = model->shape.vocabulary;
    if (model->shape.vector_width > 0) {
        limit_input(model);
    }
    if (model->tokenizer) {
        TD_TRY(survey_pieces(model, error));
    }
    model->shape.max_biases = TD_MAX_LOGIT_BIASES + TD_MAX_STOP_TOKENS + model->end_token_count +
                              (int)model->silent_count;
    if (!model->tokenizer || !(td_model_tasks(model) & 1u << TD_TASK_GENERATE)) {
        return TD_OK;
    }
    return td_grammar_cache_new(&model->grammars, model->tokenizer, model->shape.sampled_vocabulary,
                                (td_tokens){model->end_tokens, (size_t)model->end_token_count},
                                error);
}
