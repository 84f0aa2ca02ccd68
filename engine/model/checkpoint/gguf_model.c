// Translates llama.cpp's names for architectures, tensors and settings.
#include "engine/model/checkpoint/gguf_model.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#define LARGEST_SIZE (1 << 24)

// ---- Architectures, and their tensors ----

// A list of these ends with NULL.
typedef struct {
    const char *gguf;
    const char *own;
} translation;

static const translation llama_ends[] = {
    {"token_embd", "embed_tokens"}, {"output_norm", "norm"}, {"output", "lm_head"}, {NULL, NULL}};

static const translation llama_layer[] = {
    {"attn_norm", "input_layernorm"},    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},      {"attn_v", "self_attn.v_proj"},
    {"attn_q_norm", "self_attn.q_norm"}, {"attn_k_norm", "self_attn.k_norm"},
    {"attn_output", "self_attn.o_proj"}, {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},       {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},       {NULL, NULL},
};

static const translation gemma_norms[] = {
    {"post_attention_norm", "post_attention_layernorm"},
    {"ffn_norm", "pre_feedforward_layernorm"},
    {"post_ffw_norm", "post_feedforward_layernorm"},
    {NULL, NULL},
};

static const translation neox_ends[] = {{"token_embd", "embed_in"},
                                        {"output_norm", "final_layer_norm"},
                                        {"output", "lm_head"},
                                        {NULL, NULL}};

static const translation neox_layer[] = {
    {"attn_norm", "input_layernorm"},
    {"attn_qkv", "attention.query_key_value"},
    {"attn_output", "attention.dense"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn_up", "mlp.dense_h_to_4h"},
    {"ffn_down", "mlp.dense_4h_to_h"},
    {NULL, NULL},
};

static const translation gpt2_ends[] = {{"token_embd", "wte"},
                                        {"position_embd", "wpe"},
                                        {"output_norm", "ln_f"},
                                        {"output", "lm_head"},
                                        {NULL, NULL}};

static const translation gpt2_layer[] = {
    {"attn_norm", "ln_1"}, {"attn_qkv", "attn.c_attn"}, {"attn_output", "attn.c_proj"},
    {"ffn_norm", "ln_2"},  {"ffn_up", "mlp.c_fc"},      {"ffn_down", "mlp.c_proj"},
    {NULL, NULL},
};

typedef struct {
    const char *name;
    const char *model_type;
    const translation *ends; // the tensors outside the layers
    const char *layers;
    const translation *layer[2]; // the first that has a name decides
    bool pairs_rows;             // of the query and the key
} architecture;

// llama.cpp stores a Mistral as a Llama.
static const architecture architectures[] = {
    {"llama", "llama", llama_ends, "layers", {llama_layer}, true},
    {"qwen2", "qwen2", llama_ends, "layers", {llama_layer}, false},
    {"qwen3", "qwen3", llama_ends, "layers", {llama_layer}, false},
    {"gemma3", "gemma3_text", llama_ends, "layers", {gemma_norms, llama_layer}, false},
    {"gptneox", "gpt_neox", neox_ends, "layers", {neox_layer}, false},
    {"gpt2", "gpt2", gpt2_ends, "h", {gpt2_layer}, false},
};

typedef struct {
    const td_gguf *file;
    const architecture *kind;
    td_error *error;
    td_status status; // of the first failure, whose message stays
} translator;

#define FAIL(self, ...)                                                                            \
    ((self)->status =                                                                              \
         (self)->status != TD_OK ? (self)->status : td_fail((self)->error, __VA_ARGS__))

static bool is_word(td_text text, const char *word)
{
    return text.size == strlen(word) && memcmp(text.data, word, text.size) == 0;
}

static td_status start(translator *self, const td_gguf *file, td_error *error)
{
    const td_text name = td_gguf_text(file, "general.architecture");
    const td_text type = td_gguf_text(file, "general.type");

    *self = (translator){file, .error = error};
    if (type.data && !is_word(type, "model")) {
        return td_fail(error, TD_UNSUPPORTED, "its general.type is '%.*s', expected a model",
                       (int)TD_MIN(type.size, 60), type.data);
    }
    for (size_t i = 0; i < TD_COUNT(architectures); i++) {
        if (is_word(name, architectures[i].name)) {
            self->kind = &architectures[i];
            return TD_OK;
        }
    }
    return td_fail(error, TD_UNSUPPORTED,
                   "general.architecture '%.*s' is not supported; llama, qwen2, qwen3, gemma3, "
                   "gptneox and gpt2 are",
                   (int)TD_MIN(name.size, 60), name.data ? name.data : "");
}

typedef struct {
    char text[80];
} full_key;

static full_key key_of(const translator *self, const char *key)
{
    full_key whole;

    snprintf(whole.text, sizeof whole.text, "%s.%s", self->kind->name, key);
    return whole;
}

// A value of another kind is NaN.
static double number(const translator *self, const char *key, double fallback)
{
    const full_key whole = key_of(self, key);

    return td_gguf_has(self->file, whole.text) ? td_gguf_number(self->file, whole.text, NAN)
                                               : fallback;
}

// With a fallback of 0, the key is required.
static int size(translator *self, const char *key, int fallback)
{
    const double value = number(self, key, fallback);

    if (value >= 1 && value <= LARGEST_SIZE && value == floor(value)) {
        return (int)value;
    }
    FAIL(self, TD_INVALID_ARGUMENT, "%s is %s, expected one integer from 1 to %s",
         key_of(self, key).text,
         td_gguf_has(self->file, key_of(self, key).text) ? "not valid" : "missing",
         td_count_text(LARGEST_SIZE).text);
    return 1;
}

static int kv_heads(translator *self)
{
    return size(self, "attention.head_count_kv", size(self, "attention.head_count", 0));
}

static const char *translate(const translation *names, td_text module)
{
    for (; names && names->gguf; names++) {
        if (is_word(module, names->gguf)) {
            return names->own;
        }
    }
    return NULL;
}

// A name is MODULE.weight or MODULE.bias, in a layer after blk.NUMBER and a dot.
td_status td_gguf_role_of(td_gguf_role *role, const td_gguf *file, const char *tensor,
                          td_error *error)
{
    const bool is_layers = strncmp(tensor, "blk.", 4) == 0 && isdigit((unsigned char)tensor[4]);
    const int digits = is_layers ? (int)strspn(tensor + 4, "0123456789") : 0;
    const char *rest = is_layers && tensor[4 + digits] == '.' ? tensor + 5 + digits : tensor;
    const td_text module = {rest, strcspn(rest, ".")};
    const char *ending = rest + module.size;
    translator self;

    TD_TRY(start(&self, file, error));
    *role = (td_gguf_role){0};
    if (strcmp(tensor, TD_GGUF_FREQUENCY_DIVISORS) == 0) {
        snprintf(role->name.text, sizeof role->name.text, "%s", tensor);
        return TD_OK;
    }

    const char *own = translate(is_layers ? self.kind->layer[0] : self.kind->ends, module);
    own = own || !is_layers ? own : translate(self.kind->layer[1], module);
    if (!own || (strcmp(ending, ".weight") != 0 && strcmp(ending, ".bias") != 0)) {
        return td_fail(error, TD_UNSUPPORTED,
                       "tensor %s is not supported: a %s model has no such weight", tensor,
                       self.kind->name);
    }
    if (is_layers) {
        snprintf(role->name.text, sizeof role->name.text, "%s.%.*s.%s%s", self.kind->layers, digits,
                 tensor + 4, own, ending);
    } else {
        snprintf(role->name.text, sizeof role->name.text, "%s%s", own, ending);
    }
    if (self.kind->pairs_rows && is_word(module, "attn_q")) {
        role->paired_heads = size(&self, "attention.head_count", 0);
    } else if (self.kind->pairs_rows && is_word(module, "attn_k")) {
        role->paired_heads = kv_heads(&self);
    }
    return self.status;
}

// ---- Settings ----

// It takes over the value.
static void set(translator *self, json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) != 0) {
        FAIL(self, TD_OUT_OF_MEMORY, "out of host memory");
    }
}

// Those of the keys that the file has.
static void copy_numbers(translator *self, json_t *object, const translation *keys)
{
    for (; keys->gguf; keys++) {
        const double value = number(self, keys->gguf, 0);

        if (!isfinite(value)) {
            FAIL(self, TD_INVALID_ARGUMENT, "%s is not a finite number",
                 key_of(self, keys->gguf).text);
        } else if (value != 0) {
            set(self, object, keys->own, json_real(value));
        }
    }
}

// A setting that is not implemented may only have the value that changes nothing.
static void require(translator *self, const char *key, double harmless)
{
    if (number(self, key, harmless) != harmless) {
        FAIL(self, TD_UNSUPPORTED, "%s is not supported, unless it is %g", key_of(self, key).text,
             harmless);
    }
}

static void refuse_unimplemented(translator *self)
{
    static const char *const must_be_zero[] = {
        "expert_count",
        "pooling_type",
        "attention.scale",
        "attention.clamp_kqv",
        "attention.max_alibi_bias",
        "attn_logit_softcapping",
        "final_logit_softcapping",
        "rope.dimension_sections",
        "rope.scaling.yarn_log_multiplier",
    };

    for (size_t i = 0; i < TD_COUNT(must_be_zero); i++) {
        require(self, must_be_zero[i], 0);
    }
    require(self, "attention.causal", 1);
    require(self, "rope.scaling.attn_factor", 1);
    require(self, "rope.scaling.yarn_ext_factor", 1);
}

static void set_scaling(translator *self, json_t *config)
{
    static const translation keys[] = {
        {"rope.scale_linear", "factor"},
        {"rope.scaling.factor", "factor"},
        {"rope.scaling.original_context_length", "original_max_position_embeddings"},
        {"rope.scaling.yarn_attn_factor", "attention_factor"},
        {"rope.scaling.yarn_beta_fast", "beta_fast"},
        {"rope.scaling.yarn_beta_slow", "beta_slow"},
        {NULL, NULL},
    };
    const td_text stated = td_gguf_text(self->file, key_of(self, "rope.scaling.type").text);
    const td_text type = stated.data ? stated : (td_text){"linear", strlen("linear")};
    json_t *scaling = json_object();

    copy_numbers(self, scaling, keys);
    if (is_word(type, "none") || (is_word(type, "linear") && !json_object_get(scaling, "factor"))) {
        json_decref(scaling);
        return;
    }
    set(self, scaling, "rope_type", json_stringn_nocheck(type.data, type.size));
    set(self, scaling, "truncate",
        json_boolean(number(self, "rope.scaling.yarn_truncate", 1) != 0));
    set(self, config, "rope_scaling", scaling);
}

static void set_gemma_settings(translator *self, json_t *config, int query_scalar)
{
    static const char pattern[] = "attention.sliding_window_pattern";
    td_gguf_list slides = td_gguf_numbers(self->file, key_of(self, pattern).text);

    set(self, config, "query_pre_attn_scalar", json_integer(query_scalar));
    if (number(self, "attention.sliding_window", 0) == 0) {
        set(self, config, "sliding_window_pattern", json_integer(1));
        return;
    }
    set(self, config, "sliding_window", json_integer(size(self, "attention.sliding_window", 0)));
    if (slides.count != (size_t)size(self, "block_count", 0)) {
        set(self, config, "sliding_window_pattern", json_integer(size(self, pattern, 6)));
        return;
    }

    json_t *types = json_array();
    while (slides.count > 0 && self->status == TD_OK) {
        const char *type = td_gguf_next_number(&slides) ? "sliding_attention" : "full_attention";

        if (json_array_append_new(types, json_string(type)) != 0) {
            FAIL(self, TD_OUT_OF_MEMORY, "out of host memory");
        }
    }
    set(self, config, "layer_types", types);
}

static bool is_a(const translator *self, const char *name)
{
    return strcmp(self->kind->name, name) == 0;
}

static void set_heads(translator *self, json_t *config)
{
    const int heads = size(self, "attention.head_count", 0);
    const int share = TD_MAX(size(self, "embedding_length", 0) / heads, 1);
    const int head_size = size(self, "attention.key_length", share);

    set(self, config, "num_attention_heads", json_integer(heads));
    set(self, config, "num_key_value_heads", json_integer(kv_heads(self)));
    set(self, config, "head_dim", json_integer(head_size));
    require(self, "attention.value_length", head_size);
    if (is_a(self, "gptneox")) {
        // The half keeps rounding from losing a column.
        const double columns = number(self, "rope.dimension_count", head_size) + 0.5;

        set(self, config, "rotary_pct", json_real(fmax(fmin(columns / head_size, 1), 0)));
    } else {
        require(self, "rope.dimension_count", head_size);
    }
    // No key holds Gemma's scalar. Like llama.cpp, this knows the one exception by its 62 layers.
    if (is_a(self, "gemma3")) {
        set_gemma_settings(self, config, size(self, "block_count", 0) == 62 ? share : head_size);
    }
}

td_status td_gguf_config(json_t *config, const td_gguf *file, const json_t *names, td_error *error)
{
    static const translation sizes[] = {
        {"block_count", "num_hidden_layers"},          {"embedding_length", "hidden_size"},
        {"feed_forward_length", "intermediate_size"},  {"feed_forward_length", "n_inner"},
        {"context_length", "max_position_embeddings"},
    };
    static const translation reals[] = {
        {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
        {"attention.layer_norm_epsilon", "layer_norm_eps"},
        {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
        {"rope.freq_base", "rope_theta"},
        {"rope.freq_base", "rotary_emb_base"},
        {"rope.freq_base_swa", "rope_local_base_freq"},
        {NULL, NULL},
    };
    const size_t tokens = td_gguf_texts(file, "tokenizer.ggml.tokens").count;
    const bool has_bias = json_object_get(names, "layers.0.self_attn.o_proj.bias") ||
                          json_object_get(names, "layers.0.attention.dense.bias");
    translator self;

    TD_TRY(start(&self, file, error));
    refuse_unimplemented(&self);
    set(&self, config, "model_type", json_string(self.kind->model_type));
    for (size_t i = 0; i < TD_COUNT(sizes); i++) {
        set(&self, config, sizes[i].own, json_integer(size(&self, sizes[i].gguf, 0)));
    }
    set(&self, config, "vocab_size",
        json_integer(tokens > 0 ? (json_int_t)tokens : size(&self, "vocab_size", 0)));
    copy_numbers(&self, config, reals);
    set_heads(&self, config);
    set_scaling(&self, config);
    set(&self, config, "use_parallel_residual",
        json_boolean(number(&self, "use_parallel_residual", 1) != 0));
    set(&self, config, "tie_word_embeddings",
        json_boolean(!json_object_get(names, "lm_head.weight")));
    set(&self, config, "attention_bias", json_boolean(has_bias));
    set(&self, config, "mlp_bias",
        json_boolean(json_object_get(names, "layers.0.mlp.up_proj.bias")));
    return self.status;
}

// ---- Generating ----

// A file names one token of each kind, where its checkpoint may have listed more. So these end a
// reply in llama.cpp, whatever the file says.
static bool ends_a_reply(td_text token)
{
    static const char *const known[] = {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>",
                                        "<|eot_id|>",    "<|eom_id|>",      "<|end|>",
                                        "<end_of_turn>"};

    for (size_t i = 0; i < TD_COUNT(known); i++) {
        if (is_word(token, known[i])) {
            return true;
        }
    }
    return false;
}

static json_t *id_at(const td_gguf *file, const char *key)
{
    const double id = td_gguf_number(file, key, -1);

    return json_integer(id >= 0 && id <= INT32_MAX ? (json_int_t)id : -1);
}

td_status td_gguf_generation_config(json_t *config, const td_gguf *file, td_error *error)
{
    static const translation sampling[] = {
        {"general.sampling.temp", "temperature"},
        {"general.sampling.top_k", "top_k"},
        {"general.sampling.top_p", "top_p"},
        {"general.sampling.min_p", "min_p"},
        {"general.sampling.penalty_repeat", "repetition_penalty"},
    };
    json_t *ends = json_pack("[o, o, o]", id_at(file, "tokenizer.ggml.eos_token_id"),
                             id_at(file, "tokenizer.ggml.eot_token_id"),
                             id_at(file, "tokenizer.ggml.eom_token_id"));
    td_gguf_list tokens = td_gguf_texts(file, "tokenizer.ggml.tokens");
    int failed = 0;

    for (json_int_t id = 0; tokens.count > 0; id++) {
        if (ends_a_reply(td_gguf_next_text(&tokens))) {
            failed |= json_array_append_new(ends, json_integer(id));
        }
    }
    failed |= json_object_set_new(config, "eos_token_id", ends);
    failed |=
        json_object_set_new(config, "bos_token_id", id_at(file, "tokenizer.ggml.bos_token_id"));
    for (size_t i = 0; i < TD_COUNT(sampling); i++) {
        const double value = td_gguf_number(file, sampling[i].gguf, NAN);

        failed |= isfinite(value) && json_object_set_new(config, sampling[i].own, json_real(value));
    }
    return failed ? td_fail_memory(error) : TD_OK;
}

td_status td_blame_gguf_metadata(td_error *error)
{
    static const char file[] = "config.json";
    const td_error cause = *error;
    const char *found = strstr(cause.message, file);

    return found ? td_fail(error, cause.status, "%.*sGGUF metadata%s", (int)(found - cause.message),
                           cause.message, found + strlen(file))
                 : cause.status;
}
