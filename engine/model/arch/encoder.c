// BERT, RoBERTa, XLM-R, DistilBERT and MPNet, as lists of fused ops. No other file knows them.
#include "engine/model/arch/encoder.h"

#include <math.h>
#include <stdio.h>

#include "engine/model/arch/pooling.h"
#include "proto/core/alloc.h"

// MPNet's buckets of distances. Half are for keys after the query, and the last of each half takes
// all that is beyond the reach.
#define BUCKETS 32
#define BUCKET_REACH 128

// ---- The families ----

// The keys of config.json.
typedef struct {
    const char *layers;
    const char *width;
    const char *heads;
    const char *hidden_width;
    const char *activation;
} encoder_keys;

static const encoder_keys bert_keys = {"num_hidden_layers", "hidden_size", "num_attention_heads",
                                       "intermediate_size", "hidden_act"};
static const encoder_keys distilbert_keys = {"n_layers", "dim", "n_heads", "hidden_dim",
                                             "activation"};

// The modules of a layer.
typedef struct {
    const char *stack;
    const char *qkv[3];
    const char *attention_out;
    const char *attention_norm;
    const char *up;
    const char *down;
    const char *output_norm;
} encoder_style;

static const encoder_style bert_style = {
    .stack = "encoder.",
    .qkv = {"attention.self.query", "attention.self.key", "attention.self.value"},
    .attention_out = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .output_norm = "output.LayerNorm",
};

static const encoder_style mpnet_style = {
    .stack = "encoder.",
    .qkv = {"attention.attn.q", "attention.attn.k", "attention.attn.v"},
    .attention_out = "attention.attn.o",
    .attention_norm = "attention.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .output_norm = "output.LayerNorm",
};

static const encoder_style distilbert_style = {
    .stack = "transformer.",
    .qkv = {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
    .attention_out = "attention.out_lin",
    .attention_norm = "sa_layer_norm",
    .up = "ffn.lin1",
    .down = "ffn.lin2",
    .output_norm = "output_layer_norm",
};

static const td_classifier bert_classifier = {"pooler.dense", TD_DENSE_TANH, "classifier"};
static const td_classifier roberta_classifier = {"classifier.dense", TD_DENSE_TANH,
                                                 "classifier.out_proj"};
static const td_classifier distilbert_classifier = {"pre_classifier", TD_DENSE_RELU, "classifier"};

typedef enum {
    FROM_ZERO,
    AFTER_PAD_TOKEN_ID,
    AFTER_ONE, // the padding id is 1, whatever the config says
} position_rule;

struct td_encoder_family {
    const char *model_type;
    const char *prefix;
    const encoder_keys *keys;
    const encoder_style *style;
    const td_classifier *classifier;
    int layers; // this and the vocabulary are transformers' defaults
    int vocabulary;
    position_rule positions;
    bool has_types;
    bool has_distance_bias;
    bool has_fixed_epsilon;
};

static const td_encoder_family families[] = {
    {"bert", "bert.", &bert_keys, &bert_style, &bert_classifier, 12, 30522, .has_types = true},
    {"roberta", "roberta.", &bert_keys, &bert_style, &roberta_classifier, 12, 50265,
     .positions = AFTER_PAD_TOKEN_ID, .has_types = true},
    {"xlm-roberta", "roberta.", &bert_keys, &bert_style, &roberta_classifier, 12, 30522,
     .positions = AFTER_PAD_TOKEN_ID, .has_types = true},
    {"distilbert", "distilbert.", &distilbert_keys, &distilbert_style, &distilbert_classifier, 6,
     30522, .has_fixed_epsilon = true},
    {"mpnet", "mpnet.", &bert_keys, &mpnet_style, &roberta_classifier, 12, 30527,
     .positions = AFTER_ONE, .has_distance_bias = true},
};

const td_encoder_family *td_find_encoder_family(const char *model_type)
{
    for (size_t i = 0; i < TD_COUNT(families); i++) {
        if (strcmp(model_type, families[i].model_type) == 0) {
            return &families[i];
        }
    }
    return NULL;
}

// ---- The config ----

typedef struct {
    td_builder *builder;
    const td_encoder_family *family;
    const td_model_shape *shape;
    char scope[48]; // the prefix of the modules being added
    int layer;
    float epsilon;
    td_activation activation;
    td_distance_bias distance_bias;
} encoder;

static void refuse_unimplemented(td_builder *builder)
{
    const char *positions = td_config_string(builder, "position_embedding_type", "absolute");

    if (strcmp(positions, "absolute") != 0) {
        td_build_fail(builder, TD_UNSUPPORTED,
                      "config.json: position_embedding_type '%.100s' is not supported; absolute is",
                      positions);
    }
    td_config_refuse(builder, "is_decoder", td_config_flag(builder, "is_decoder", false));
    td_config_refuse(builder, "add_cross_attention",
                     td_config_flag(builder, "add_cross_attention", false));
    td_config_refuse(builder, "pruned_heads",
                     json_object_size(td_config_value(builder, "pruned_heads")) > 0);
}

// transformers takes a size under the family's name for it or under BERT's, which wins.
static int read_size(td_builder *builder, const char *key, const char *common_key, int fallback)
{
    return td_config_size(builder, common_key, td_config_size(builder, key, fallback));
}

static void read_shape(td_builder *builder, const td_encoder_family *family, td_model_shape *shape)
{
    const encoder_keys *keys = family->keys;

    shape->is_encoder = true;
    shape->layers = td_config_layers(builder, bert_keys.layers,
                                     td_config_layers(builder, keys->layers, family->layers));
    shape->width = read_size(builder, keys->width, bert_keys.width, 768);
    shape->heads = shape->kv_heads = read_size(builder, keys->heads, bert_keys.heads, 12);
    shape->head_size = shape->width / shape->heads;
    shape->hidden_width = td_config_size(builder, keys->hidden_width, 3072);
    shape->vocabulary = td_config_size(builder, "vocab_size", family->vocabulary);
    if (shape->width % shape->heads != 0) {
        td_build_fail(builder, TD_INVALID_ARGUMENT, "config.json: %s %d is not a multiple of %s %d",
                      keys->width, shape->width, keys->heads, shape->heads);
    }
}

static void name_model(td_model *model, const td_encoder_family *family)
{
    td_naming *naming = &model->naming;

    model->architecture = family->model_type;
    *naming = (td_naming){
        .prefix = family->prefix,
        .anchor = "embeddings.word_embeddings.weight",
        .modules = {"embeddings.", family->style->stack},
        .layers_key = family->keys->layers,
    };
    snprintf(naming->surplus_layer, sizeof naming->surplus_layer, "%slayer.%d.",
             family->style->stack, model->shape.layers);
}

// ---- The network ----

static td_step_norm add_norm(const encoder *net, const char *module)
{
    const td_recipe vector = {TD_WEIGHT_VECTOR, .rows = 1, .columns = net->shape->width};
    td_step_norm norm = {TD_LAYER_NORM, .epsilon = net->epsilon};

    norm.gain = td_add_weight(net->builder, vector, "%s%s.weight", net->scope, module);
    norm.bias = td_add_weight(net->builder, vector, "%s%s.bias", net->scope, module);
    return norm;
}

static int add_table(const encoder *net, td_weight_kind kind, int rows, const char *module)
{
    return td_add_weight(net->builder,
                         (td_recipe){kind, .rows = rows, .columns = net->shape->width},
                         "embeddings.%s.weight", module);
}

// It also sets the context, which is what the table of positions leaves for tokens.
static void add_embedding(encoder *net, td_model *model)
{
    td_builder *builder = net->builder;
    const position_rule rule = net->family->positions;
    const int padding = rule == AFTER_PAD_TOKEN_ID
                            ? td_config_integer(builder, "pad_token_id", 0, TD_MAX_SETTING / 2, 1)
                        : rule == AFTER_ONE ? 1
                                            : -1;
    const int positions = td_config_integer(builder, "max_position_embeddings", padding + 2,
                                            TD_MAX_SETTING, TD_MAX(512, padding + 2));
    td_step_op op = {.kind = TD_STEP_EMBED, .scale = 1, .has_positions = true};

    model->embedder.padding_token = padding;
    model->shape.context = positions - padding - 1;
    op.matrix = add_table(net, TD_WEIGHT_MATRIX, net->shape->vocabulary, "word_embeddings");
    op.positions = add_table(net, TD_WEIGHT_TABLE, positions, "position_embeddings");
    if (net->family->has_types) {
        const int types = td_config_size(builder, "type_vocab_size", 2);

        op.has_types = true;
        op.types = add_table(net, TD_WEIGHT_TABLE, types, "token_type_embeddings");
        model->embedder.has_second_type = types > 1;
    }
    op.post_norm = add_norm(net, "embeddings.LayerNorm");
    td_add_op(builder, op);
}

// The first quarter of the buckets hold one distance each. Each two after that hold twice as many
// as the two before, so the bucket follows from the square of the distance, with no rounding.
static int bucket_of(int distance)
{
    const int exact = BUCKETS / 4;
    int bucket = TD_MIN(abs(distance), exact);

    for (int square = 2 * exact * exact; square <= distance * distance; square *= 2) {
        bucket++;
    }
    return TD_MIN(bucket, BUCKETS / 2 - 1) + (distance > 0 ? BUCKETS / 2 : 0);
}

static td_distance_bias add_distance_bias(const encoder *net)
{
    td_builder *builder = net->builder;
    const int rows = td_config_integer(builder, "relative_attention_num_buckets", BUCKETS,
                                       TD_MAX_SETTING, BUCKETS);
    const td_recipe biases = {TD_WEIGHT_TABLE, .rows = rows, .columns = net->shape->heads};
    td_recipe buckets = {TD_WEIGHT_VECTOR, .rows = 1, .columns = 2 * BUCKET_REACH + 1};
    td_distance_bias bias = {.reach = BUCKET_REACH};

    buckets.values = TD_NEW(float, buckets.columns);
    if (!buckets.values) {
        td_build_fail(builder, TD_OUT_OF_MEMORY, "out of host memory");
        return bias;
    }
    for (int i = 0; i < buckets.columns; i++) {
        buckets.values[i] = (float)bucket_of(i - BUCKET_REACH);
    }
    bias.buckets = td_start_weight(builder, buckets);
    bias.biases = td_add_weight(builder, biases, "encoder.relative_attention_bias.weight");
    return bias;
}

// One product for `count` modules of the same size.
static void add_linear(const encoder *net, const char *const *modules, int count, int inputs,
                       int outputs, td_step_op op)
{
    const td_recipe matrix = {TD_WEIGHT_MATRIX, .rows = count * outputs, .columns = inputs};
    const td_recipe bias = {TD_WEIGHT_VECTOR, .rows = 1, .columns = count * outputs};

    op.kind = TD_STEP_LINEAR;
    op.layer = net->layer;
    op.has_bias = true;
    op.matrix = td_start_weight(net->builder, matrix);
    op.bias = td_start_weight(net->builder, bias);
    for (int i = 0; i < count; i++) {
        td_add_part(net->builder, op.matrix, outputs, "%s%s.weight", net->scope, modules[i]);
        td_add_part(net->builder, op.bias, outputs, "%s%s.bias", net->scope, modules[i]);
    }
    td_add_op(net->builder, op);
}

// A product that joins the residual stream, which is then normed.
static td_step_op summed(const encoder *net, td_source source, const char *norm)
{
    return (td_step_op){.source = source, .sink = TD_TO_RESIDUAL, .post_norm = add_norm(net, norm)};
}

static void add_layer(const encoder *net)
{
    const encoder_style *style = net->family->style;
    const int width = net->shape->width;
    const int hidden = net->shape->hidden_width;

    add_linear(net, style->qkv, 3, width, width, (td_step_op){.sink = TD_TO_RAW});
    td_add_op(net->builder, (td_step_op){.kind = TD_STEP_ATTENTION,
                                         .layer = net->layer,
                                         .scale = 1 / sqrtf((float)net->shape->head_size),
                                         .distance_bias = net->distance_bias});
    add_linear(net, &style->attention_out, 1, width, width,
               summed(net, TD_FROM_ATTENDED, style->attention_norm));
    add_linear(net, &style->up, 1, width, hidden,
               (td_step_op){.sink = TD_TO_HIDDEN, .activation = net->activation});
    add_linear(net, &style->down, 1, hidden, width,
               summed(net, TD_FROM_HIDDEN, style->output_norm));
}

void td_build_encoder(td_builder *builder, const td_encoder_family *family)
{
    td_model *model = builder->model;
    encoder net = {builder, family, &model->shape, .epsilon = 1e-12f};

    refuse_unimplemented(builder);
    read_shape(builder, family, &model->shape);
    name_model(model, family);
    net.activation = td_config_activation(builder, family->keys->activation, "gelu");
    if (!family->has_fixed_epsilon) {
        net.epsilon = td_config_positive(builder, "layer_norm_eps", net.epsilon);
    }

    add_embedding(&net, model);
    if (family->has_distance_bias) {
        net.distance_bias = add_distance_bias(&net);
    }
    for (; net.layer < model->shape.layers && builder->status == TD_OK; net.layer++) {
        snprintf(net.scope, sizeof net.scope, "%slayer.%d.", family->style->stack, net.layer);
        add_layer(&net);
    }
    td_add_encoder_pooling(builder, family->classifier);
}
