// GPT-2, as a list of fused ops. No other file knows this architecture.
#include "engine/model/arch/gpt2.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    td_builder *builder;
    char scope[48]; // the prefix of the layer being added
    int layer;
    float epsilon;
    td_activation activation;
    bool scale_by_head_size;
    bool scale_by_layer;
} gpt2;

// transformers takes each size under GPT-2's name for it or under the common one, which wins.
static int read_size(td_builder *builder, const char *key, const char *common_key, int fallback)
{
    return td_config_size(builder, common_key, td_config_size(builder, key, fallback));
}

static void read_shape(td_model_shape *shape, td_builder *builder)
{
    shape->layers =
        td_config_layers(builder, "num_hidden_layers", td_config_layers(builder, "n_layer", 12));
    shape->width = read_size(builder, "n_embd", "hidden_size", 768);
    shape->heads = read_size(builder, "n_head", "num_attention_heads", 12);
    shape->context = read_size(builder, "n_positions", "max_position_embeddings", 1024);
    shape->hidden_width = td_config_size(builder, "n_inner", 4 * shape->width);
    shape->vocabulary = td_config_size(builder, "vocab_size", 50257);
    shape->kv_heads = shape->heads;
    shape->head_size = shape->width / shape->heads;

    if (shape->width % shape->heads != 0) {
        td_build_fail(builder, TD_INVALID_ARGUMENT,
                      "config.json: n_embd %d is not a multiple of n_head %d", shape->width,
                      shape->heads);
    }
    td_config_refuse(builder, "add_cross_attention",
                     td_config_flag(builder, "add_cross_attention", false));
    td_config_refuse(builder, "pruned_heads",
                     json_object_size(td_config_value(builder, "pruned_heads")) > 0);
}

static int add_vector(const gpt2 *net, int size, const char *module, const char *name)
{
    return td_add_weight(net->builder,
                         (td_recipe){.kind = TD_WEIGHT_VECTOR, .rows = 1, .columns = size},
                         "%s%s.%s", net->scope, module, name);
}

// An op that reads the residual stream through the layer norm `module`.
static td_step_op normed(const gpt2 *net, const char *module, td_step_op op)
{
    const int width = net->builder->model->shape.width;

    op.source = TD_FROM_RESIDUAL;
    op.norm.kind = TD_LAYER_NORM;
    op.norm.gain = add_vector(net, width, module, "weight");
    op.norm.bias = add_vector(net, width, module, "bias");
    op.norm.epsilon = net->epsilon;
    return op;
}

// GPT-2's Conv1D modules store their matrix as [inputs, outputs].
static void add_linear(const gpt2 *net, const char *module, int inputs, int outputs, td_step_op op)
{
    const td_recipe matrix = {TD_WEIGHT_MATRIX, outputs, inputs, .transposed = true};

    op.kind = TD_STEP_LINEAR;
    op.layer = net->layer;
    op.matrix = td_add_weight(net->builder, matrix, "%s%s.weight", net->scope, module);
    op.has_bias = true;
    op.bias = add_vector(net, outputs, module, "bias");
    td_add_op(net->builder, op);
}

static void add_layer(gpt2 *net, const td_model_shape *shape, int layer)
{
    const int width = shape->width;
    const float scale = (net->scale_by_head_size ? 1 / sqrtf((float)shape->head_size) : 1) /
                        (float)(net->scale_by_layer ? layer + 1 : 1);

    net->layer = layer;
    snprintf(net->scope, sizeof net->scope, "h.%d.", layer);
    add_linear(net, "attn.c_attn", width, 3 * width,
               normed(net, "ln_1", (td_step_op){.sink = TD_TO_QKV}));
    td_add_op(net->builder,
              (td_step_op){.kind = TD_STEP_ATTENTION, .layer = layer, .scale = scale});
    add_linear(net, "attn.c_proj", width, width,
               (td_step_op){.source = TD_FROM_ATTENDED, .sink = TD_TO_RESIDUAL});
    add_linear(
        net, "mlp.c_fc", width, shape->hidden_width,
        normed(net, "ln_2", (td_step_op){.sink = TD_TO_HIDDEN, .activation = net->activation}));
    add_linear(net, "mlp.c_proj", shape->hidden_width, width,
               (td_step_op){.source = TD_FROM_HIDDEN, .sink = TD_TO_RESIDUAL});
}

// Stored masks, and whatever else a layer holds, are passed over.
static void name_model(td_builder *builder)
{
    td_model *model = builder->model;

    model->architecture = "gpt2";
    model->naming = (td_naming){
        .prefix = "transformer.",
        .anchor = "wpe.weight",
        .heads = {"lm_head.weight"},
        .is_tied = td_config_flag(builder, "tie_word_embeddings", true),
        .modules = {"lm_head.bias"},
        .layers_key = "n_layer",
    };
    snprintf(model->naming.surplus_layer, sizeof model->naming.surplus_layer, "h.%d.ln_1.weight",
             model->shape.layers);
}

void td_build_gpt2(td_builder *builder)
{
    td_model_shape *shape = &builder->model->shape;
    gpt2 net = {.builder = builder};

    read_shape(shape, builder);
    name_model(builder);
    net.epsilon = td_config_positive(builder, "layer_norm_epsilon", 1e-5f);
    net.activation = td_config_activation(builder, "activation_function", "gelu_new");
    net.scale_by_head_size = td_config_flag(builder, "scale_attn_weights", true);
    net.scale_by_layer = td_config_flag(builder, "scale_attn_by_inverse_layer_idx", false);

    const td_recipe tokens = {TD_WEIGHT_MATRIX, .rows = shape->vocabulary, .columns = shape->width};
    const td_recipe positions = {TD_WEIGHT_TABLE, .rows = shape->context, .columns = shape->width};

    td_step_op embed = {.kind = TD_STEP_EMBED, .scale = 1, .has_positions = true};
    embed.matrix = td_add_weight(builder, tokens, "wte.weight");
    embed.positions = td_add_weight(builder, positions, "wpe.weight");
    td_add_op(builder, embed);

    for (int layer = 0; layer < shape->layers && builder->status == TD_OK; layer++) {
        add_layer(&net, shape, layer);
    }

    net.scope[0] = '\0';
    td_step_op head =
        normed(&net, "ln_f", (td_step_op){.kind = TD_STEP_HEAD, .sink = TD_TO_LOGITS});
    head.matrix = td_add_head(builder, embed.matrix);
    td_add_op(builder, head);
}
