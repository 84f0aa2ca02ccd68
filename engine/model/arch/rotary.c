// A frequency's last bit moves an angle at position 100,000 by a hundredth of a radian. So each is
// computed in f32, with the operations that transformers uses, in its order.
#include "engine/model/arch/rotary.h"

#include <math.h>

#include "proto/core/alloc.h"

#define TURN (2 * M_PI)
#define ORIGINAL_CONTEXT "original_max_position_embeddings"
#define SHARE "partial_rotary_factor"

typedef struct {
    td_builder *builder;
    const json_t *sources[2]; // objects of settings, or NULL. The first that has a key decides
    bool is_per_layer;
    double theta;
    int columns; // that turn. An odd number is rounded up, but only after the table is made
    int pairs;
    float *table;
    double scale;
} rotation;

// ---- Settings ----

static const json_t *find(const rotation *self, const char *key)
{
    const json_t *value = json_object_get(self->sources[0], key);

    value = value ? value : json_object_get(self->sources[1], key);
    return json_is_null(value) ? NULL : value;
}

static double number_in(td_builder *builder, const char *key, const json_t *value, bool may_be_zero,
                        double fallback)
{
    const double number = json_number_value(value);
    const bool valid = number > 0 || (may_be_zero && json_is_number(value) && number == 0);

    return td_config_check(builder, key, value, valid, "a positive number") ? number : fallback;
}

static double optional(const rotation *self, const char *key, double fallback)
{
    return number_in(self->builder, key, find(self, key), false, fallback);
}

// One for which zero means that it is not set.
static double unless_zero(const rotation *self, const char *key, double fallback)
{
    const double number = number_in(self->builder, key, find(self, key), true, 0);

    return number > 0 ? number : fallback;
}

static double required(const rotation *self, const char *key)
{
    if (!find(self, key)) {
        td_build_fail(self->builder, TD_INVALID_ARGUMENT,
                      "config.json: this rope_type needs %s beside it", key);
    }
    return optional(self, key, 1);
}

static double top_level(const rotation *self, const char *key, bool may_be_zero, double fallback)
{
    return number_in(self->builder, key, td_config_value(self->builder, key), may_be_zero,
                     fallback);
}

static double original_context(const rotation *self)
{
    const double own = optional(self, ORIGINAL_CONTEXT, self->builder->model->shape.context);

    return self->is_per_layer ? own : top_level(self, ORIGINAL_CONTEXT, false, own);
}

static const json_t *object_in(td_builder *builder, const json_t *parent, const char *key)
{
    const json_t *value = json_object_get(parent, key);

    value = json_is_null(value) ? NULL : value;
    return td_config_check(builder, key, value, json_is_object(value), "an object");
}

static void refuse_other_keys(td_builder *builder, const json_t *object, const char *const *known)
{
    const char *key;
    json_t *value;

    json_object_foreach ((json_t *)object, key, value) {
        const char *const *name = known;

        while (*name && strcmp(*name, key) != 0) {
            name++;
        }
        if (!*name && !json_is_null(value)) {
            td_build_fail(builder, TD_UNSUPPORTED,
                          "config.json: the rotary setting %.100s is not supported", key);
        }
    }
}

static void find_sources(rotation *self, const td_rotary_keys *keys)
{
    static const char *const layer_types[] = {"full_attention", "sliding_attention", NULL};
    static const char *const settings[] = {
        "rope_type",      "type",           "rope_theta",       SHARE,
        "factor",         ORIGINAL_CONTEXT, "low_freq_factor",  "high_freq_factor",
        "beta_fast",      "beta_slow",      "attention_factor", "mscale",
        "mscale_all_dim", "truncate",       "finetuned",        NULL,
    };
    td_builder *builder = self->builder;
    const json_t *scaling = object_in(builder, builder->config, "rope_scaling");
    const json_t *parameters = object_in(builder, builder->config, "rope_parameters");

    if (self->is_per_layer) {
        refuse_other_keys(builder, parameters, layer_types);
        self->sources[0] = keys->is_unscaled ? NULL : scaling;
        self->sources[1] = object_in(builder, parameters, keys->layer_type);
    } else {
        self->sources[0] = json_object_size(scaling) > 0 ? scaling : parameters;
    }
    refuse_other_keys(builder, self->sources[0], settings);
    refuse_other_keys(builder, self->sources[1], settings);
}

// A family may have its own key for a setting that others call `common_key`. If the config has the
// common one too, versions of transformers disagree on which counts.
static double read_either(const rotation *self, const char *common_key, const char *own_key,
                          bool may_be_zero, double fallback)
{
    const json_t *inner = find(self, common_key);
    const double value = number_in(self->builder, common_key, inner, may_be_zero,
                                   top_level(self, own_key, may_be_zero, fallback));

    if (!inner && !self->is_per_layer && top_level(self, common_key, true, value) != value) {
        td_build_fail(self->builder, TD_INVALID_ARGUMENT,
                      "config.json: %s differs from %s, which is %g. Set both to the right value",
                      common_key, own_key, value);
    }
    return value;
}

static void read_extent(rotation *self, const td_rotary_keys *keys)
{
    const int head_size = self->builder->model->shape.head_size;
    const char *share_key = keys->share_key ? keys->share_key : SHARE;
    const double share =
        read_either(self, SHARE, share_key, true, keys->share_key ? keys->share : 1);

    td_config_refuse(self->builder, SHARE, !keys->share_key && share != 1);
    self->theta = read_either(self, "rope_theta", keys->theta_key, false, keys->theta);
    self->columns = (int)(head_size * fmin(share, 1));
    self->pairs = TD_DIVIDE_UP(self->columns, 2);
    if (share > 1 || 2 * self->pairs > head_size) {
        td_build_fail(self->builder, TD_INVALID_ARGUMENT,
                      "config.json: rotary positions turn pairs of columns, and %g of a head_dim "
                      "of %d cannot be paired",
                      share, head_size);
    }
}

// ---- Rules. Each changes the default table ----

// The positions in which pair `i` turns by one radian.
static float period(const rotation *self, int i)
{
    return powf((float)self->theta, (float)(2 * i) / (float)self->columns);
}

static void apply_linear(rotation *self)
{
    const float factor = (float)required(self, "factor");

    for (int i = 0; i < self->pairs; i++) {
        self->table[i] /= factor;
    }
}

// Slow pairs are slowed by the factor, fast ones stay, and those between are blended.
static void apply_llama3(rotation *self)
{
    const float factor = (float)required(self, "factor");
    const double low = required(self, "low_freq_factor");
    const double high = required(self, "high_freq_factor");
    const double context = original_context(self);

    for (int i = 0; i < self->pairs; i++) {
        const float frequency = self->table[i];
        const float wavelength = 1 / frequency * (float)TURN;
        const float blend = (1 / wavelength * (float)context - (float)low) / (float)(high - low);

        if (wavelength > (float)(context / low)) {
            self->table[i] = frequency / factor;
        } else if (wavelength >= (float)(context / high)) {
            self->table[i] = (1 - blend) * frequency / factor + blend * frequency;
        }
    }
}

static double yarn_gain(double factor, double strength)
{
    return factor <= 1 ? 1 : 0.1 * strength * log(factor) + 1;
}

static double yarn_scale(const rotation *self, double factor)
{
    const double own = unless_zero(self, "mscale", 0);
    const double all = unless_zero(self, "mscale_all_dim", 0);

    return optional(self, "attention_factor",
                    own > 0 && all > 0 ? yarn_gain(factor, own) / yarn_gain(factor, all)
                                       : yarn_gain(factor, 1));
}

// The pair, as a real number, that makes this many turns over the original context.
static double pair_with_turns(const rotation *self, double turns)
{
    return self->columns * log(original_context(self) / (turns * TURN)) / (2 * log(self->theta));
}

// The same kind of blend, which is linear in a pair's index.
static void apply_yarn(rotation *self)
{
    td_model_shape *shape = &self->builder->model->shape;
    const double context = original_context(self);
    const double factor = optional(self, "factor", shape->context / context);
    const json_t *truncate = find(self, "truncate");
    const bool is_exact = json_is_false(td_config_check(
        self->builder, "truncate", truncate, json_is_boolean(truncate), "true or false"));
    double first = pair_with_turns(self, unless_zero(self, "beta_fast", 32));
    double last = pair_with_turns(self, unless_zero(self, "beta_slow", 1));

    // transformers overlooks it there.
    td_config_refuse(self->builder, "truncate for one type of layer",
                     is_exact && self->is_per_layer);
    first = fmax(is_exact ? first : floor(first), 0);
    last = fmin(is_exact ? last : ceil(last), self->columns - 1);
    last += first == last ? 0.001 : 0;
    for (int i = 0; i < self->pairs; i++) {
        const float ramp = ((float)i - (float)first) / (float)(last - first);
        const float kept = 1 - fminf(fmaxf(ramp, 0), 1);

        self->table[i] = 1 / ((float)factor * period(self, i)) * (1 - kept) + self->table[i] * kept;
    }
    self->scale = yarn_scale(self, factor);

    // People add the rule to a published config, and leave max_position_embeddings as it was.
    shape->context = (int)fmin(fmax(round(context * factor), shape->context), TD_MAX_SETTING);
}

static void apply_rule(rotation *self)
{
    static const struct {
        const char *name;
        void (*apply)(rotation *self);
    } rules[] = {{"linear", apply_linear}, {"llama3", apply_llama3}, {"yarn", apply_yarn}};
    const json_t *type = find(self, find(self, "rope_type") ? "rope_type" : "type");
    const char *name = json_string_value(
        td_config_check(self->builder, "rope_type", type, json_is_string(type), "a string"));

    if (!name || strcmp(name, "default") == 0) {
        return;
    }
    for (size_t i = 0; i < TD_COUNT(rules); i++) {
        if (strcmp(name, rules[i].name) == 0) {
            rules[i].apply(self);
            return;
        }
    }
    td_build_fail(self->builder, TD_UNSUPPORTED,
                  "config.json: rope_type '%.100s' is not supported; default, linear, llama3 and "
                  "yarn are",
                  name);
}

static void fill_table(rotation *self)
{
    for (int i = 0; i < self->pairs; i++) {
        self->table[i] = 1 / period(self, i);
    }
    apply_rule(self);

    bool is_finite = isfinite((float)self->scale);
    for (int i = 0; i < self->pairs; i++) {
        is_finite &= isfinite(self->table[i] * TD_MAX_SETTING) != 0;
    }
    if (!is_finite) {
        td_build_fail(self->builder, TD_INVALID_ARGUMENT,
                      "config.json: rope_theta and its scaling give angles that are not finite");
    }
}

td_rotary td_add_rotary(td_builder *builder, const td_rotary_keys *keys)
{
    rotation self = {.builder = builder, .is_per_layer = keys->layer_type != NULL, .scale = 1};

    find_sources(&self, keys);
    read_extent(&self, keys);
    if (builder->status != TD_OK || self.pairs == 0) {
        return (td_rotary){0};
    }
    self.table = TD_NEW(float, (size_t)self.pairs);
    if (!self.table) {
        builder->status = td_fail_memory(builder->error);
        return (td_rotary){0};
    }
    fill_table(&self);

    const td_recipe recipe = {TD_WEIGHT_VECTOR, 1, self.pairs, .values = self.table};
    return (td_rotary){self.pairs, td_start_weight(builder, recipe), (float)self.scale};
}
