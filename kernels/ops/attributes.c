// Reads an op's attributes: their types, their defaults, and the messages for wrong ones.
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/ops/convert.h"
#include "kernels/ops/table.h"

typedef enum {
    FLAG,
    INTEGER,
    INTEGERS,
    REAL,
    AMOUNT,
    AMOUNTS,
    TEXT,
    DTYPE,
    ACTIVATION,
    UPSAMPLING,

    // These are kept as a td_number.
    LIVE_INTEGER,
    LIVE_SEED,
    LIVE_AMOUNT,
    LIVE_VALUE,
} attribute_kind;

static const struct {
    const char *type;
    const char *expected;
} kinds[] = {
    [FLAG] = {"bool", "true or false"},
    [INTEGER] = {"int", "a signed 64-bit integer"},
    [INTEGERS] = {"ints", "a list of integers"},
    [REAL] = {"real", "a finite number"},
    [AMOUNT] = {"real", "a finite number that is not negative"},
    [AMOUNTS] = {"reals", "a finite number that is not negative, or a list of those"},
    [TEXT] = {"string", "a string"},
    [DTYPE] = {"string", "f64, f32, f16, bf16, i64, i32, u8 or bool"},
    [ACTIVATION] = {"string", "gelu, gelu_tanh, relu or silu"},
    [UPSAMPLING] = {"string", "nearest, linear, bilinear or trilinear"},
    [LIVE_INTEGER] = {"int", "a signed 64-bit integer"},
    [LIVE_SEED] = {"int", "an integer"},
    [LIVE_AMOUNT] = {"real", "a finite number that is not negative"},
    [LIVE_VALUE] = {"number", "a number or a bool"},
};

#define ATTRIBUTE(name, kind) [TD_ATTRIBUTE_##name] = {#name, kind, offsetof(td_attributes, name)}

static const struct {
    const char *name;
    attribute_kind kind;
    size_t offset;
} fields[TD_ATTRIBUTE_COUNT] = {
    ATTRIBUTE(axis, INTEGER),
    ATTRIBUTE(axes, INTEGERS),
    ATTRIBUTE(shape, INTEGERS),
    ATTRIBUTE(keepdims, FLAG),
    ATTRIBUTE(correction, AMOUNT),
    ATTRIBUTE(eps, AMOUNT),
    ATTRIBUTE(scale, REAL),
    ATTRIBUTE(causal, FLAG),
    ATTRIBUTE(dtype, DTYPE),
    ATTRIBUTE(out_dtype, DTYPE),
    ATTRIBUTE(trans_a, FLAG),
    ATTRIBUTE(trans_b, FLAG),
    ATTRIBUTE(tf32, FLAG),
    ATTRIBUTE(activation, ACTIVATION),
    ATTRIBUTE(model, TEXT),
    ATTRIBUTE(layer, INTEGER),
    ATTRIBUTE(heads, INTEGER),
    ATTRIBUTE(start, INTEGER),
    ATTRIBUTE(stop, INTEGER),
    ATTRIBUTE(step, LIVE_INTEGER),
    ATTRIBUTE(k, INTEGER),
    ATTRIBUTE(value, LIVE_VALUE),
    ATTRIBUTE(seed, LIVE_SEED),
    ATTRIBUTE(lr, LIVE_AMOUNT),
    ATTRIBUTE(beta1, AMOUNT),
    ATTRIBUTE(beta2, AMOUNT),
    ATTRIBUTE(weight_decay, AMOUNT),
    ATTRIBUTE(upper, FLAG),
    ATTRIBUTE(trans, FLAG),
    ATTRIBUTE(stride, INTEGERS),
    ATTRIBUTE(padding, INTEGERS),
    ATTRIBUTE(output_padding, INTEGERS),
    ATTRIBUTE(dilation, INTEGERS),
    ATTRIBUTE(kernel_size, INTEGERS),
    ATTRIBUTE(groups, INTEGER),
    ATTRIBUTE(ceil_mode, FLAG),
    ATTRIBUTE(count_include_pad, FLAG),
    ATTRIBUTE(training, FLAG),
    ATTRIBUTE(momentum, AMOUNT),
    ATTRIBUTE(size, INTEGERS),
    ATTRIBUTE(scale_factor, AMOUNTS),
    ATTRIBUTE(mode, UPSAMPLING),
    ATTRIBUTE(upsample, UPSAMPLING),
    ATTRIBUTE(align_corners, FLAG),
};

static const char *const activations[] = {
    [TD_GELU_TANH] = "gelu_tanh", [TD_GELU] = "gelu", [TD_RELU] = "relu", [TD_SILU] = "silu"};

const char *const td_upsampling_names[] = {[TD_NEAREST] = "nearest",
                                           [TD_LINEAR] = "linear",
                                           [TD_BILINEAR] = "bilinear",
                                           [TD_TRILINEAR] = "trilinear"};

// Written only while the table is being made.
static td_given_attribute fallbacks[TD_OP_COUNT][TD_ATTRIBUTE_COUNT];

static td_given_attribute parse_fallback(const char *text, attribute_kind kind)
{
    switch (kind) {
    case FLAG:
        return (td_given_attribute){.form = TD_GIVEN_BOOL, .integer = strcmp(text, "true") == 0};
    case INTEGER:
    case INTEGERS:
    case LIVE_INTEGER:
        return (td_given_attribute){.form = TD_GIVEN_INTEGER, .integer = strtoll(text, NULL, 10)};
    case REAL:
    case AMOUNT:
    case LIVE_AMOUNT:
        return (td_given_attribute){.form = TD_GIVEN_REAL, .real = strtod(text, NULL)};
    default:
        return (td_given_attribute){.form = TD_GIVEN_TEXT, .text = {text, strlen(text)}};
    }
}

void td_describe_attribute(td_op_attribute *attribute, td_op_id op)
{
    td_attribute_id id = 0;

    while (id < TD_ATTRIBUTE_COUNT && strcmp(fields[id].name, attribute->name) != 0) {
        id++;
    }
    assert(id < TD_ATTRIBUTE_COUNT);
    attribute->id = id;
    attribute->type = kinds[fields[id].kind].type;

    // A slice's step decides its shape, which a graph must know before it runs.
    attribute->may_be_input = fields[id].kind >= LIVE_INTEGER && op != TD_OP_slice;
    if (attribute->fallback) {
        fallbacks[op][id] = parse_fallback(attribute->fallback, fields[id].kind);
    }
}

static td_number number_of(const td_given_attribute *given)
{
    switch (given->form) {
    case TD_GIVEN_BOOL:
        return (td_number){given->integer != 0, given->integer != 0, .dtype = TD_BOOL};
    case TD_GIVEN_INTEGER:
        return (td_number){given->is_unsigned ? (double)(uint64_t)given->integer
                                              : (double)given->integer,
                           given->integer, .dtype = TD_I64};
    case TD_GIVEN_REAL:
        return (td_number){given->real, td_truncate(given->real), .dtype = TD_F64};
    default:
        return (td_number){.real = NAN};
    }
}

static bool read_dtype(td_dtype *dtype, td_text name)
{
    for (*dtype = TD_F64; *dtype <= TD_BOOL; ++*dtype) {
        if (td_text_spells(name, td_dtype_name(*dtype))) {
            return true;
        }
    }
    return false;
}

static bool read_activation(td_activation *activation, td_text name)
{
    for (size_t i = 0; i < TD_COUNT(activations); i++) {
        if (activations[i] && td_text_spells(name, activations[i])) {
            *activation = (td_activation)i;
            return true;
        }
    }
    return false;
}

td_upsampling td_upsampling_named(td_text name)
{
    for (td_upsampling mode = TD_NEAREST; mode <= TD_TRILINEAR; mode++) {
        if (td_text_spells(name, td_upsampling_names[mode])) {
            return mode;
        }
    }
    return TD_NO_INTERPOLATION;
}

static bool read_amounts(td_reals *amounts, const td_given_attribute *given)
{
    bool are_valid = given->form != TD_GIVEN_BOOL;

    *amounts =
        given->form == TD_GIVEN_REALS ? given->reals : (td_reals){1, {number_of(given).real}};
    if (given->form == TD_GIVEN_INTEGERS) {
        for (amounts->count = 0; amounts->count < given->integers.rank; amounts->count++) {
            amounts->values[amounts->count] = (double)given->integers.dims[amounts->count];
        }
    }
    for (int i = 0; i < amounts->count; i++) {
        are_valid &= isfinite(amounts->values[i]) && amounts->values[i] >= 0;
    }
    return are_valid;
}

// Returns whether the value suits the kind.
static bool read_value(void *field, attribute_kind kind, const td_given_attribute *given)
{
    const td_number number = number_of(given);
    const bool is_integer = given->form == TD_GIVEN_INTEGER && !given->is_unsigned;
    const bool is_finite = number.dtype != TD_BOOL && isfinite(number.real);
    const bool is_text = given->form == TD_GIVEN_TEXT;

    if (kind >= LIVE_INTEGER) {
        *(td_number *)field = number;
    }
    switch (kind) {
    case FLAG:
        *(bool *)field = number.integer != 0;
        return given->form == TD_GIVEN_BOOL;
    case INTEGER:
        *(int64_t *)field = number.integer;
        return is_integer;
    case INTEGERS:
        *(td_shape *)field = is_integer ? (td_shape){1, {number.integer}} : given->integers;
        return is_integer || given->form == TD_GIVEN_INTEGERS;
    case REAL:
    case AMOUNT:
        *(double *)field = number.real;
        return is_finite && (kind == REAL || number.real >= 0);
    case AMOUNTS:
        return read_amounts(field, given);
    case TEXT:
        *(td_text *)field = given->text;
        return is_text;
    case DTYPE:
        return is_text && read_dtype(field, given->text);
    case ACTIVATION:
        return is_text && read_activation(field, given->text);
    case UPSAMPLING:
        *(td_upsampling *)field = is_text ? td_upsampling_named(given->text) : TD_NO_INTERPOLATION;
        return *(td_upsampling *)field != TD_NO_INTERPOLATION;
    case LIVE_INTEGER:
        return is_integer;
    case LIVE_SEED:
        return given->form == TD_GIVEN_INTEGER;
    case LIVE_AMOUNT:
        return is_finite && number.real >= 0;
    case LIVE_VALUE:
        return number.dtype != TD_DTYPE_NONE && !given->is_unsigned;
    }
    return false;
}

// A whole real shows its point, or a message would seem to refuse an integer.
static void append_real(td_shape_words *words, const char *before, double real, const char *after)
{
    const size_t used = strlen(words->text);

    snprintf(words->text + used, sizeof words->text - used,
             fabs(real) < 1e15 && real == trunc(real) ? "%s%.1f%s" : "%s%g%s", before, real, after);
}

static td_shape_words value_text(const td_given_attribute *given)
{
    td_shape_words words = {{0}};

    switch (given->form) {
    case TD_GIVEN_BOOL:
        snprintf(words.text, sizeof words.text, "%s", given->integer ? "true" : "false");
        break;
    case TD_GIVEN_INTEGER:
        snprintf(words.text, sizeof words.text, given->is_unsigned ? "%llu" : "%lld",
                 (long long)given->integer);
        break;
    case TD_GIVEN_REAL:
        append_real(&words, "", given->real, "");
        break;
    case TD_GIVEN_REALS:
        for (int i = 0; i < given->reals.count; i++) {
            append_real(&words, i == 0 ? "[" : ", ", given->reals.values[i],
                        i + 1 == given->reals.count ? "]" : "");
        }
        break;
    case TD_GIVEN_TEXT:
        snprintf(words.text, sizeof words.text, "'%.*s'", TD_QUOTE(given->text));
        break;
    case TD_GIVEN_INTEGERS:
        return td_shape_text(&given->integers);
    case TD_GIVEN_INPUT:
        snprintf(words.text, sizeof words.text, "the input '%.*s'", TD_QUOTE(given->text));
        break;
    }
    return words;
}

static td_status read_attribute(td_attributes *attributes, const td_op_attribute *attribute,
                                const td_given_attribute *given, td_error *error)
{
    const attribute_kind kind = fields[attribute->id].kind;
    void *field = (char *)attributes + fields[attribute->id].offset;

    if (attributes->given >> attribute->id & 1) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is given twice", attribute->name);
    }
    attributes->given |= (uint64_t)1 << attribute->id;
    if (given->form == TD_GIVEN_INPUT && attribute->may_be_input && given->text.size > 0) {
        *(td_number *)field = (td_number){.input = given->text};
    } else if (!read_value(field, kind, given)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is %s, expected %s", attribute->name,
                       value_text(given).text, kinds[kind].expected);
    }
    return TD_OK;
}

static td_status find_attribute(const td_op_attribute **found, const td_op *op, td_text name,
                                td_error *error)
{
    char names[256] = "none";
    size_t used = 0;

    for (int i = 0; i < op->attribute_count; i++) {
        if (td_text_spells(name, op->attributes[i].name)) {
            *found = &op->attributes[i];
            return TD_OK;
        }
    }
    for (int i = 0; i < op->attribute_count; i++) {
        used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
                                 op->attributes[i].name);
    }
    return td_fail(error, TD_INVALID_ARGUMENT, "unknown attribute '%.*s'; the op takes %s",
                   TD_QUOTE(name), names);
}

static td_status read_all(td_attributes *attributes, const td_op *op,
                          const td_given_attribute *given, size_t count, td_error *error)
{
    const td_op_attribute *attribute;

    for (size_t i = 0; i < count; i++) {
        TD_TRY(find_attribute(&attribute, op, given[i].name, error));
        TD_TRY(read_attribute(attributes, attribute, &given[i], error));
    }
    for (int i = 0; i < op->attribute_count; i++) {
        attribute = &op->attributes[i];
        if (attributes->given >> attribute->id & 1) {
            continue;
        }
        if (attribute->required) {
            return td_fail(error, TD_INVALID_ARGUMENT, "%s is missing, expected %s",
                           attribute->name, kinds[fields[attribute->id].kind].expected);
        }
        if (attribute->fallback) {
            TD_TRY(read_attribute(attributes, attribute, &fallbacks[op->id][attribute->id], error));
        }
    }
    return TD_OK;
}

td_status td_op_read_attributes(td_attributes *attributes, const td_op *op,
                                const td_given_attribute *given, size_t count, td_error *error)
{
    *attributes = (td_attributes){0};
    if (read_all(attributes, op, given, count, error) != TD_OK) {
        return td_error_prefix(error, "%s", op->name);
    }
    return TD_OK;
}

td_status td_op_replace_attribute(td_attributes *attributes, const td_op *op,
                                  const td_given_attribute *given, td_error *error)
{
    const td_op_attribute *attribute;
    td_status status = find_attribute(&attribute, op, given->name, error);

    if (status == TD_OK) {
        attributes->given &= ~((uint64_t)1 << attribute->id);
        status = read_attribute(attributes, attribute, given, error);
    }
    return status == TD_OK ? TD_OK : td_error_prefix(error, "%s", op->name);
}
