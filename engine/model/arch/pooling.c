// Turns sentence-transformers' modules, or a classifier's head, into ops and settings.
#include "engine/model/arch/pooling.h"

#include <stdio.h>

#include "engine/model/checkpoint/module_files.h"

// In the order in which the older flags put their vectors side by side.
static const struct {
    const char *name;
    const char *flag;
    td_text_pooling pooling;
} modes[] = {
    {"cls", "pooling_mode_cls_token", TD_FIRST_ROW},
    {"max", "pooling_mode_max_tokens", TD_MAX_OF_ROWS},
    {"mean", "pooling_mode_mean_tokens", TD_MEAN_OF_ROWS},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", TD_ROOT_MEAN_OF_ROWS},
    {"weightedmean", "pooling_mode_weightedmean_tokens", TD_WEIGHTED_MEAN_OF_ROWS},
    {"lasttoken", "pooling_mode_lasttoken", TD_LAST_ROW},
};

// The builder's settings come from this file from here on.
static void turn_to(td_builder *builder, const char *file, const json_t *config)
{
    builder->file = file;
    builder->config = config;
}

// "Tanh" of "torch.nn.modules.activation.Tanh". Any other package's name stays whole.
static const char *torch_class(const char *path)
{
    return strncmp(path, "torch.", strlen("torch.")) == 0 ? strrchr(path, '.') + 1 : path;
}

// ---- Ops ----

static void set_width(td_model_shape *shape, int width)
{
    shape->vector_width = width;
    shape->pooled_width = TD_MAX(shape->pooled_width, width);
}

static void add_pool(td_builder *builder, td_text_pooling pooling, td_step_norm norm)
{
    td_model_shape *shape = &builder->model->shape;

    td_add_op(builder, (td_step_op){.kind = TD_STEP_POOL,
                                    .norm = norm,
                                    .pooling = pooling,
                                    .first_column = shape->vector_width});
    set_width(shape, shape->vector_width + shape->width);
}

static void add_dense(td_builder *builder, const char *module, int outputs, td_step_op op)
{
    td_model_shape *shape = &builder->model->shape;
    const td_recipe matrix = {TD_WEIGHT_TABLE, .rows = outputs, .columns = shape->vector_width};
    const td_recipe bias = {TD_WEIGHT_VECTOR, .rows = 1, .columns = outputs};

    op.kind = TD_STEP_DENSE;
    op.matrix = td_add_weight(builder, matrix, "%s.weight", module);
    op.bias = op.has_bias ? td_add_weight(builder, bias, "%s.bias", module) : 0;
    td_add_op(builder, op);
    set_width(shape, outputs);
}

// ---- Modules ----

// A decoder's text may run in several steps, so only its last row is at hand.
static void add_mode(td_builder *builder, const char *name, td_step_norm norm)
{
    for (size_t i = 0; i < TD_COUNT(modes); i++) {
        if (strcmp(name, modes[i].name) == 0 &&
            (builder->model->shape.is_encoder || modes[i].pooling == TD_LAST_ROW)) {
            add_pool(builder, modes[i].pooling, norm);
            return;
        }
    }
    td_build_fail(builder, TD_UNSUPPORTED, "%s: pooling by '%.100s' is not supported; %s",
                  builder->file, name,
                  builder->model->shape.is_encoder
                      ? "cls, max, mean, mean_sqrt_len_tokens, weightedmean and lasttoken are"
                      : "in a decoder, only lasttoken is");
}

static void read_pooling(td_builder *builder, td_step_norm norm)
{
    const json_t *listed = td_config_value(builder, "pooling_mode");
    const size_t count = json_is_array(listed) ? json_array_size(listed) : listed != NULL;

    for (size_t i = 0; i < count; i++) {
        const char *name =
            json_string_value(json_is_array(listed) ? json_array_get(listed, i) : listed);

        if (!name || i == TD_COUNT(modes)) {
            td_config_check(builder, "pooling_mode", listed, false,
                            "a mode's name, or a list of up to six");
            return;
        }
        add_mode(builder, name, norm);
    }
    for (size_t i = 0; !listed && i < TD_COUNT(modes); i++) {
        if (td_config_flag(builder, modes[i].flag, false)) {
            add_mode(builder, modes[i].name, norm);
        }
    }
    if (builder->model->shape.vector_width == 0) {
        add_mode(builder, "mean", norm);
    }
    builder->model->embedder.skips_prompt = !td_config_flag(builder, "include_prompt", true);
}

static td_dense_activation read_dense_activation(td_builder *builder)
{
    static const char *const classes[] = {
        [TD_DENSE_IDENTITY] = "Identity",
        [TD_DENSE_TANH] = "Tanh",
        [TD_DENSE_RELU] = "ReLU",
        [TD_DENSE_GELU] = "GELU",
    };
    const char *path = td_config_string(builder, "activation_function", "torch.nn.Tanh");

    for (size_t i = 0; i < TD_COUNT(classes); i++) {
        if (strcmp(torch_class(path), classes[i]) == 0) {
            return (td_dense_activation)i;
        }
    }
    td_build_fail(builder, TD_UNSUPPORTED,
                  "%s: activation_function '%.100s' is not supported; torch's Identity, Tanh, "
                  "ReLU and GELU are",
                  builder->file, path);
    return TD_DENSE_IDENTITY;
}

static void read_dense(td_builder *builder, const td_module *module)
{
    const char *input = td_config_string(builder, "module_input_name", "sentence_embedding");
    const td_step_op op = {
        .has_bias = td_config_flag(builder, "bias", true),
        .dense_activation = read_dense_activation(builder),
    };
    char name[sizeof module->config_name];

    td_config_refuse(builder, "module_input_name", strcmp(input, "sentence_embedding") != 0);
    td_config_refuse(builder, "use_residual", td_config_flag(builder, "use_residual", false));
    snprintf(name, sizeof name, "%s/linear", module->folder);
    add_dense(builder, name, td_config_size(builder, "out_features", 1), op);
}

static void read_network(td_builder *builder)
{
    static const char *const overrides[] = {
        "tokenizer_name_or_path", "tokenizer_args", "processor_kwargs",
        "processing_kwargs",      "config_args",    "config_kwargs",
    };
    td_embedder *embedder = &builder->model->embedder;

    embedder->max_length = td_config_integer(builder, "max_seq_length", 1, INT32_MAX, 0);
    for (size_t i = 0; i < TD_COUNT(overrides); i++) {
        const json_t *value = td_config_value(builder, overrides[i]);

        td_config_refuse(builder, overrides[i], json_is_string(value) || json_object_size(value));
    }
    td_config_refuse(builder, "a modality_config that puts texts into a chat template",
                     json_object_get(td_config_value(builder, "modality_config"), "message"));
}

// Modules come in one order: the network, its pooling, any dense ones, and normalization.
static void read_module(td_builder *builder, const td_module *module, size_t index,
                        td_step_norm norm)
{
    td_embedder *embedder = &builder->model->embedder;
    const bool follows_pooling = index > 1 && !embedder->normalizes;
    const bool is_pooling = index == 1 && strcmp(module->type, "Pooling") == 0;
    const bool is_dense = follows_pooling && strcmp(module->type, "Dense") == 0;

    turn_to(builder, module->config_name, module->config);
    if ((is_pooling || is_dense) && !module->config) {
        td_build_fail(builder, TD_NOT_FOUND,
                      TD_MODULES_FILE " lists a %s module, but %s is missing", module->type,
                      module->config_name);
    } else if (index == 0 && strcmp(module->type, "Transformer") == 0 && !module->folder[0]) {
        read_network(builder);
    } else if (is_pooling) {
        read_pooling(builder, norm);
    } else if (is_dense) {
        read_dense(builder, module);
    } else if (follows_pooling && strcmp(module->type, "Normalize") == 0) {
        embedder->normalizes = true;
    } else {
        td_build_fail(builder, TD_UNSUPPORTED,
                      TD_MODULES_FILE ": module %zu, '%.100s', is not supported. The modules must "
                                      "be a Transformer in the model's own folder, a Pooling, any "
                                      "Dense ones, and at most a Normalize",
                      index, module->type);
    }
}

// ---- Settings ----

static void read_score_activation(td_builder *builder, const char *key, const char *path)
{
    const char *name = path ? torch_class(path) : NULL;

    if (name && strcmp(name, "Sigmoid") != 0 && strcmp(name, "Identity") != 0) {
        td_build_fail(builder, TD_UNSUPPORTED,
                      "%s: %s '%.100s' is not supported; torch's Sigmoid and Identity are",
                      builder->file ? builder->file : "config.json", key, path);
    }
    if (name) {
        builder->model->embedder.has_raw_scores = strcmp(name, "Identity") == 0;
    }
}

// Of the two places that config.json has had for it, the newer wins.
static void read_config_activation(td_builder *builder)
{
    const char *older = "sbert_ce_default_activation_function";
    const json_t *newer = td_config_value(builder, "sentence_transformers");

    read_score_activation(builder, older, td_config_string(builder, older, NULL));
    read_score_activation(builder, "activation_fn",
                          json_string_value(json_object_get(newer, "activation_fn")));
}

static void read_prompts(td_builder *builder)
{
    td_embedder *embedder = &builder->model->embedder;
    const json_t *prompts = td_config_value(builder, "prompts");
    const char *default_name = td_config_string(builder, "default_prompt_name", NULL);
    const json_t *prompt = default_name ? json_object_get(prompts, default_name) : NULL;

    if (td_config_check(builder, "prompts", prompts, json_is_object(prompts), "an object")) {
        embedder->prompts = json_incref((json_t *)prompts);
        embedder->default_prompt = (td_text){json_string_value(prompt), json_string_length(prompt)};
    }
}

static void read_settings(td_builder *builder)
{
    td_model *model = builder->model;
    const int width = model->shape.vector_width;

    turn_to(builder, TD_PROMPTS_FILE, json_object_get(builder->module_files, TD_PROMPTS_FILE));
    read_prompts(builder);
    model->embedder.width = TD_MIN(td_config_size(builder, "truncate_dim", width), width);
    if (strcmp(td_config_string(builder, "model_type", ""), "CrossEncoder") == 0) {
        model->embedder.reranks = true;
        read_score_activation(builder, "activation_fn",
                              td_config_string(builder, "activation_fn", NULL));
        td_config_refuse(builder, "a CrossEncoder that is no encoder with one score",
                         width != 1 || !model->shape.is_encoder);
    }
}

static void read_modules(td_builder *builder, td_step_norm norm)
{
    td_module module;

    for (size_t i = 0; td_module_at(&module, builder->module_files, i); i++) {
        read_module(builder, &module, i, norm);
    }
}

// ---- A model's end ----

static bool is_classifier(td_builder *builder)
{
    const json_t *classes = td_config_value(builder, "architectures");
    bool found = false;

    for (size_t i = 0; i < json_array_size(classes); i++) {
        const char *name = json_string_value(json_array_get(classes, i));

        found |= name && strstr(name, "ForSequenceClassification");
    }
    return found;
}

static void add_classifier(td_builder *builder, const td_classifier *classifier)
{
    const int named = (int)json_object_size(td_config_value(builder, "id2label"));
    const int labels = td_config_size(builder, "num_labels", named > 0 ? named : 2);

    if (labels != 1) {
        td_build_fail(builder, TD_UNSUPPORTED,
                      "config.json: it is a classifier of %d labels. Only one with a single label, "
                      "which serves as a reranker, is supported",
                      labels);
    }
    add_pool(builder, TD_FIRST_ROW, (td_step_norm){0});
    add_dense(builder, classifier->hidden, builder->model->shape.width,
              (td_step_op){.has_bias = true, .dense_activation = classifier->activation});
    add_dense(builder, classifier->output, 1, (td_step_op){.has_bias = true});
    builder->model->embedder.reranks = true;
    read_config_activation(builder);
}

bool td_is_published_to_pool(const td_builder *builder)
{
    return td_has_module(builder->module_files, "Pooling");
}

void td_add_encoder_pooling(td_builder *builder, const td_classifier *classifier)
{
    const td_step_norm none = {0};

    if (!td_is_published_to_pool(builder) && is_classifier(builder)) {
        add_classifier(builder, classifier);
    }
    read_modules(builder, none);
    if (builder->model->shape.vector_width == 0) {
        add_pool(builder, TD_MEAN_OF_ROWS, none);
    }
    read_settings(builder);
}

void td_add_decoder_pooling(td_builder *builder, td_step_norm final_norm)
{
    read_modules(builder, final_norm);
    read_settings(builder);
}
