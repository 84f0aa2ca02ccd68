// Llama, Mistral, Qwen, Gemma and GPT-NeoX, as lists of fused ops. No other file knows them.
#include "engine/model/arch/decoder.h"

#include <math.h>
#include <stdio.h>

#include "engine/model/arch/pooling.h"
#include "engine/model/arch/rotary.h"

// ---- The families ----

// The modules of a network, and the settings that go with that style of it.
typedef struct {
    td_naming naming;
    const char *tokens;
    const char *final_norm;
    const char *qkv[TD_MAX_PARTS]; // one holds each head's query, key and value in turn
    const char *attention_out;
    const char *up[TD_MAX_PARTS]; // two are a gate and what it gates
    const char *down;
    td_step_norm_kind norm;
    const char *epsilon_key;
    float epsilon;
} decoder_style;

static const decoder_style llama_style = {
    .naming.prefix = "model.",
    .naming.heads = {"lm_head.weight"},
    .naming.modules = {"layers.", "embed_tokens.", "norm.", "lm_head."},
    .tokens = "embed_tokens",
    .final_norm = "norm",
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .attention_out = "self_attn.o_proj",
    .up = {"mlp.gate_proj", "mlp.up_proj"},
    .down = "mlp.down_proj",
    .norm = TD_RMS_NORM,
    .epsilon_key = "rms_norm_eps",
    .epsilon = 1e-6f,
};

static const decoder_style neox_style = {
    .naming.prefix = "gpt_neox.",
    .naming.heads = {"embed_out.weight", "lm_head.weight"},
    .naming.modules = {"layers.", "embed_in.", "final_layer_norm.", "embed_out.", "lm_head."},
    .tokens = "embed_in",
    .final_norm = "final_layer_norm",
    .qkv = {"attention.query_key_value"},
    .attention_out = "attention.dense",
    .up = {"mlp.dense_h_to_4h"},
    .down = "mlp.dense_4h_to_h",
    .norm = TD_LAYER_NORM,
    .epsilon_key = "layer_norm_eps",
    .epsilon = 1e-5f,
};

// A flag of config.json, with its default. Without a key, the family always has that value.
typedef struct {
    const char *key;
    bool value;
} family_flag;

// Which layers have a window, if `layer_types` does not say.
typedef enum {
    NO_WINDOWS,
    ALL_LAYERS,
    LATER_LAYERS, // from max_window_layers on, and only with use_sliding_window
    BY_PATTERN,   // all but the last of every sliding_window_pattern
} window_rule;

// The sizes are transformers' defaults: layers, width, hidden width, heads, KV heads, head size,
// context and vocabulary. Zero follows from the others.
#define SIZES(...) .sizes = {TD_DTYPE_NONE, __VA_ARGS__, .max_biases = 0}

struct td_decoder_family {
    const char *model_type;
    td_model_shape sizes;
    const decoder_style *style;   // NULL is Llama's
    const char *activation_key;   // NULL is hidden_act
    const char *activation;       // NULL is silu
    td_rotary_keys rotary;        // with no key, rope_theta, which is 10,000
    td_rotary_keys window_rotary; // if the layers with a window have their own
    window_rule windows;
    family_flag attention_bias;
    family_flag mlp_bias;
    family_flag parallel_residual;
    bool qkv_bias;
    bool head_norms;
    bool branch_norms; // a sublayer's output is normed before it joins the residual
    bool gains_add_one;
    bool scales_embedding;
    int query_scalar; // the default of query_pre_attn_scalar, if that replaces the head size
    bool tied;
    bool overflows_f16;
};

// What sets a family apart. Everything else comes from config.json.
static const td_decoder_family families[] = {
    {
        "llama",
        SIZES(32, 4096, 11008, 32, 0, 0, 2048, 32000),
        .attention_bias = {"attention_bias", false},
        .mlp_bias = {"mlp_bias", false},
    },
    {
        "mistral",
        SIZES(32, 4096, 14336, 32, 8, 0, 131072, 32000),
        .windows = ALL_LAYERS,
    },
    {
        "ministral", // as transformers saves a Mistral that has layer_types
        SIZES(32, 4096, 14336, 32, 8, 0, 131072, 32000),
        .windows = ALL_LAYERS,
    },
    {
        "qwen2",
        SIZES(32, 4096, 22016, 32, 32, 0, 32768, 151936),
        .windows = LATER_LAYERS,
        .qkv_bias = true,
    },
    {
        "qwen3",
        SIZES(32, 4096, 22016, 32, 32, 128, 32768, 151936),
        .windows = LATER_LAYERS,
        .attention_bias = {"attention_bias", false},
        .head_norms = true,
    },
    {
        "gemma3_text",
        SIZES(26, 2304, 9216, 8, 4, 256, 131072, 262208),
        .activation_key = "hidden_activation",
        .activation = "gelu_pytorch_tanh",
        .rotary = {"rope_theta", 1e6, .layer_type = "full_attention"},
        .window_rotary = {"rope_local_base_freq", 1e4, .layer_type = "sliding_attention",
                          .is_unscaled = true},
        .windows = BY_PATTERN,
        .attention_bias = {"attention_bias", false},
        .head_norms = true,
        .branch_norms = true,
        .gains_add_one = true,
        .scales_embedding = true,
        .query_scalar = 256,
        .tied = true,
        .overflows_f16 = true,
    },
    {
        "gpt_neox",
        SIZES(44, 6144, 24576, 64, 0, 0, 2048, 50432),
        .style = &neox_style,
        .activation = "gelu",
        .rotary = {"rotary_emb_base", 1e4, .share_key = "rotary_pct", .share = 0.25},
        .attention_bias = {"attention_bias", true},
        .mlp_bias = {NULL, true},
        .parallel_residual = {"use_parallel_residual", true},
    },
};

const td_decoder_family *td_find_decoder_family(const char *model_type)
{
    for (size_t i = 0; i < TD_COUNT(families); i++) {
        if (strcmp(model_type, families[i].model_type) == 0) {
            return &families[i];
        }
    }
    return NULL;
}

td_model_types td_decoder_model_types(void)
{
    td_model_types list = {""};

    for (size_t i = 0; i < TD_COUNT(families); i++) {
        const size_t used = strlen(list.text);

        snprintf(list.text + used, sizeof list.text - used, "%s%s", i > 0 ? ", " : "",
                 families[i].model_type);
    }
    return list;
}

// ---- Settings ----

typedef struct {
    td_builder *builder;
    const td_decoder_family *family;
    const decoder_style *style;
    const td_model_shape *shape;
    char scope[32]; // the prefix of the layer being added
    int layer;

    float epsilon;
    float attention_scale;
    td_activation activation;
    bool attention_bias;
    bool mlp_bias;
    bool parallel_residual;
    int window;
    td_rotary rotary;
    td_rotary window_rotary;
} decoder;

static bool read_flag(const decoder *net, family_flag flag)
{
    return flag.key ? td_config_flag(net->builder, flag.key, flag.value) : flag.value;
}

// For the settings where null differs from absent, and gives zero.
static int read_nullable_size(td_builder *builder, const char *key, int fallback)
{
    return td_config_size(builder, key, json_object_get(builder->config, key) ? 0 : fallback);
}

static void read_shape(const decoder *net, td_model_shape *shape)
{
    td_builder *builder = net->builder;
    const td_model_shape *usual = &net->family->sizes;
    const bool has_own_heads = net->style->qkv[1] != NULL;

    shape->layers = td_config_layers(builder, "num_hidden_layers", usual->layers);
    shape->width = td_config_size(builder, "hidden_size", usual->width);
    shape->hidden_width = td_config_size(builder, "intermediate_size", usual->hidden_width);
    shape->heads = td_config_size(builder, "num_attention_heads", usual->heads);
    shape->context = td_config_size(builder, "max_position_embeddings", usual->context);
    shape->vocabulary = td_config_size(builder, "vocab_size", usual->vocabulary);
    if (has_own_heads) {
        shape->kv_heads = read_nullable_size(builder, "num_key_value_heads", usual->kv_heads);
        shape->head_size = td_config_size(builder, "head_dim", usual->head_size);
    }
    if (shape->head_size == 0 && shape->width % shape->heads != 0) {
        td_build_fail(builder, TD_INVALID_ARGUMENT,
                      "config.json: hidden_size %d is not a multiple of num_attention_heads %d",
                      shape->width, shape->heads);
    }
    shape->kv_heads = shape->kv_heads ? shape->kv_heads : shape->heads;
    shape->head_size = shape->head_size ? shape->head_size : shape->width / shape->heads;
    if (shape->heads % shape->kv_heads != 0) {
        td_build_fail(builder, TD_INVALID_ARGUMENT,
                      "config.json: num_attention_heads %d is not a multiple of "
                      "num_key_value_heads %d",
                      shape->heads, shape->kv_heads);
    }
    if ((int64_t)shape->heads * shape->head_size > TD_MAX_SETTING) {
        td_build_fail(builder, TD_INVALID_ARGUMENT,
                      "config.json: num_attention_heads %d times head_dim %d is over 16,777,216",
                      shape->heads, shape->head_size);
    }
}

static void refuse_unimplemented(td_builder *builder)
{
    static const char *const keys[] = {"attn_logit_softcapping", "final_logit_softcapping"};

    for (size_t i = 0; i < TD_COUNT(keys); i++) {
        td_config_refuse(builder, keys[i], td_config_value(builder, keys[i]));
    }
    td_config_refuse(builder, "use_bidirectional_attention",
                     td_config_flag(builder, "use_bidirectional_attention", false));
    td_config_refuse(builder, "is_causal false", !td_config_flag(builder, "is_causal", true));
    td_config_refuse(builder, "per_layer_config",
                     json_object_size(td_config_value(builder, "per_layer_config")) > 0);
}

static void read_settings(decoder *net)
{
    static const td_rotary_keys usual_rotary = {"rope_theta", .theta = 1e4};
    td_builder *builder = net->builder;
    const td_decoder_family *family = net->family;
    const float scalar = family->query_scalar ? td_config_positive(builder, "query_pre_attn_scalar",
                                                                   (float)family->query_scalar)
                                              : (float)net->shape->head_size;

    net->attention_scale = 1 / sqrtf(scalar);
    net->epsilon = td_config_positive(builder, net->style->epsilon_key, net->style->epsilon);
    net->activation = td_config_activation(
        builder, family->activation_key ? family->activation_key : "hidden_act",
        family->activation ? family->activation : "silu");
    net->attention_bias = read_flag(net, family->attention_bias);
    net->mlp_bias = read_flag(net, family->mlp_bias);
    net->parallel_residual = read_flag(net, family->parallel_residual);
    if (family->windows == LATER_LAYERS ? td_config_flag(builder, "use_sliding_window", false)
                                        : family->windows != NO_WINDOWS) {
        net->window = read_nullable_size(builder, "sliding_window", 4096);
    }
    net->rotary =
        td_add_rotary(builder, family->rotary.theta_key ? &family->rotary : &usual_rotary);
    net->window_rotary = family->window_rotary.theta_key
                             ? td_add_rotary(builder, &family->window_rotary)
                             : net->rotary;
}

static bool is_listed_as_sliding(const decoder *net, const json_t *types)
{
    const json_t *type = json_array_get(types, (size_t)net->layer);
    const char *name = json_is_string(type) ? json_string_value(type) : "";

    if (json_array_size(types) != (size_t)net->shape->layers) {
        td_build_fail(net->builder, TD_INVALID_ARGUMENT,
                      "config.json: layer_types must list a type for each of the %d layers",
                      net->shape->layers);
    }
    if (strcmp(name, "sliding_attention") == 0) {
        return true;
    }
    if (strcmp(name, "full_attention") != 0) {
        td_build_fail(net->builder, TD_UNSUPPORTED,
                      "config.json: '%.100s' in layer_types is not supported; full_attention and "
                      "sliding_attention are",
                      name);
    }
    return false;
}

static bool is_sliding(const decoder *net)
{
    td_builder *builder = net->builder;
    const json_t *types = td_config_value(builder, "layer_types");

    if (types && net->family->windows != NO_WINDOWS) {
        return is_listed_as_sliding(net, types);
    }
    switch (net->family->windows) {
    case LATER_LAYERS:
        return net->layer >= td_config_integer(builder, "max_window_layers", 0, TD_MAX_SETTING, 28);
    case BY_PATTERN:
        return (net->layer + 1) % td_config_size(builder, "sliding_window_pattern", 6) != 0;
    default:
        return net->family->windows == ALL_LAYERS;
    }
}

// ---- Weights and ops ----

static td_step_norm add_norm(const decoder *net, const char *module, int size)
{
    const td_recipe bias = {TD_WEIGHT_VECTOR, .rows = 1, .columns = size};
    const td_recipe gain = {TD_WEIGHT_VECTOR, 1, size, .adds_one = net->family->gains_add_one};
    td_step_norm norm = {net->style->norm, .epsilon = net->epsilon};

    norm.gain = td_add_weight(net->builder, gain, "%s%s.weight", net->scope, module);
    if (norm.kind == TD_LAYER_NORM) {
        norm.bias = td_add_weight(net->builder, bias, "%s%s.bias", net->scope, module);
    }
    return norm;
}

// The modules that one product stands for.
typedef struct {
    const char *const *names;
    int count;
    int inputs;
    int outputs[TD_MAX_PARTS];
    td_arrangement arrangement;
} linear_modules;

static int add_joined(const decoder *net, const linear_modules *modules, td_weight_kind kind,
                      const char *tensor)
{
    const int outputs = modules->outputs[0] + modules->outputs[1] + modules->outputs[2];
    const td_recipe recipe = {
        .kind = kind,
        .rows = kind == TD_WEIGHT_MATRIX ? outputs : 1,
        .columns = kind == TD_WEIGHT_MATRIX ? modules->inputs : outputs,
        .arrangement = modules->arrangement,
        .head_size = net->shape->head_size,
    };
    const int weight = td_start_weight(net->builder, recipe);

    for (int i = 0; i < modules->count; i++) {
        td_add_part(net->builder, weight, modules->outputs[i], "%s%s.%s", net->scope,
                    modules->names[i], tensor);
    }
    return weight;
}

static void add_linear(const decoder *net, const linear_modules *modules, td_step_op op)
{
    op.kind = TD_STEP_LINEAR;
    op.layer = net->layer;
    op.matrix = add_joined(net, modules, TD_WEIGHT_MATRIX, "weight");
    op.bias = op.has_bias ? add_joined(net, modules, TD_WEIGHT_VECTOR, "bias") : 0;
    td_add_op(net->builder, op);
}

static td_step_op make_attention(const decoder *net)
{
    const bool slides = is_sliding(net);
    td_step_op op = {
        .kind = TD_STEP_ATTENTION,
        .layer = net->layer,
        .scale = net->attention_scale,
        .rotary = slides ? net->window_rotary : net->rotary,
        .window = slides ? net->window : 0,
    };

    if (net->family->head_norms) {
        op.query_norm = add_norm(net, "self_attn.q_norm", net->shape->head_size);
        op.key_norm = add_norm(net, "self_attn.k_norm", net->shape->head_size);
    }
    return op;
}

static void add_qkv(const decoder *net, td_sink sink)
{
    const char *const *names = net->style->qkv;
    const int width = net->shape->width;
    const int queries = net->shape->heads * net->shape->head_size;
    const int keys = net->shape->kv_heads * net->shape->head_size;
    const linear_modules apart = {names, 3, width, {queries, keys, keys}, TD_JOINED};
    const linear_modules by_head = {names, 1, width, {3 * queries}, TD_BY_HEAD};
    const td_step_op op = {
        .norm = add_norm(net, "input_layernorm", width),
        .source = TD_FROM_RESIDUAL,
        .sink = sink,
        .has_bias = net->attention_bias || net->family->qkv_bias,
    };

    add_linear(net, names[1] ? &apart : &by_head, op);
}

static void add_up(const decoder *net)
{
    const char *const *names = net->style->up;
    const char *norm =
        net->family->branch_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm";
    const int width = net->shape->width;
    const int hidden = net->shape->hidden_width;
    const linear_modules gated = {names, 2, width, {hidden, hidden}, TD_INTERLEAVED};
    const linear_modules plain = {names, 1, width, {hidden}, TD_JOINED};
    const td_step_op op = {
        .norm = add_norm(net, norm, width),
        .source = TD_FROM_RESIDUAL,
        .sink = TD_TO_HIDDEN,
        .has_bias = net->mlp_bias,
        .activation = net->activation,
        .gated = names[1] != NULL,
    };

    add_linear(net, op.gated ? &gated : &plain, op);
}

// The product that ends a sublayer. `norm` is its output's, in a family that has such norms.
static void add_output(const decoder *net, const char *module, int inputs, const char *norm,
                       td_step_op op)
{
    const int width = net->shape->width;

    op.sink = net->family->branch_norms ? TD_TO_BRANCH : TD_TO_RESIDUAL;
    add_linear(net, &(linear_modules){&module, 1, inputs, {width}, TD_JOINED}, op);
    if (net->family->branch_norms) {
        td_add_op(net->builder, (td_step_op){.kind = TD_STEP_ADD_BRANCH,
                                             .layer = net->layer,
                                             .norm = add_norm(net, norm, width)});
    }
}

// In a parallel residual, both sublayers read the stream before either adds to it.
static void add_layer(const decoder *net)
{
    const td_step_op attention = make_attention(net);

    add_qkv(net, td_reads_raw(&attention) ? TD_TO_RAW : TD_TO_QKV);
    td_add_op(net->builder, attention);
    if (net->parallel_residual) {
        add_up(net);
    }
    add_output(net, net->style->attention_out, net->shape->heads * net->shape->head_size,
               "post_attention_layernorm",
               (td_step_op){.source = TD_FROM_ATTENDED, .has_bias = net->attention_bias});
    if (!net->parallel_residual) {
        add_up(net);
    }
    add_output(net, net->style->down, net->shape->hidden_width, "post_feedforward_layernorm",
               (td_step_op){.source = TD_FROM_HIDDEN, .has_bias = net->mlp_bias});
}

static void name_model(const decoder *net, td_model *model)
{
    td_naming *naming = &model->naming;

    model->architecture = net->family->model_type;
    model->overflows_f16 = net->family->overflows_f16;
    *naming = net->style->naming;
    naming->anchor = "layers.0.input_layernorm.weight";
    naming->is_tied = td_config_flag(net->builder, "tie_word_embeddings", net->family->tied);
    naming->layers_key = "num_hidden_layers";
    snprintf(naming->surplus_layer, sizeof naming->surplus_layer, "layers.%d.", net->shape->layers);
}

void td_build_decoder(td_builder *builder, const td_decoder_family *family)
{
    td_model_shape *shape = &builder->model->shape;
    decoder net = {builder, family, family->style ? family->style : &llama_style, .shape = shape};

    refuse_unimplemented(builder);
    read_shape(&net, shape);
    name_model(&net, builder->model);

    const td_recipe tokens = {TD_WEIGHT_MATRIX, .rows = shape->vocabulary, .columns = shape->width};
    const td_step_op embed = {
        .kind = TD_STEP_EMBED,
        .matrix = td_add_weight(builder, tokens, "%s.weight", net.style->tokens),
        .scale = family->scales_embedding ? sqrtf((float)shape->width) : 1,
    };
    td_add_op(builder, embed);

    read_settings(&net);
    for (; net.layer < shape->layers && builder->status == TD_OK; net.layer++) {
        snprintf(net.scope, sizeof net.scope, "layers.%d.", net.layer);
        add_layer(&net);
    }

    td_step_op head = {.kind = TD_STEP_HEAD, .source = TD_FROM_RESIDUAL, .sink = TD_TO_LOGITS};
    net.scope[0] = '\0';
    head.norm = add_norm(&net, net.style->final_norm, shape->width);
    if (td_is_published_to_pool(builder)) {
        td_add_decoder_pooling(builder, head.norm);
    } else {
        head.matrix = td_add_head(builder, embed.matrix);
        td_add_op(builder, head);
    }
}
