// Turns OpenAI's and vLLM's formats into a schema, a pattern or a choice.
#include "server/http/routes/generation/output_format.h"

#include "proto/wire/message.h"
#include "server/http/fields.h"
#include "server/http/routes/generation/generation.h"
#include "server/http/write.h"
#include "server/params/json_text.h"

#define ANY_OBJECT "{\"type\":\"object\"}"

enum {
    FORMAT_TEXT,
    FORMAT_JSON_OBJECT,
    FORMAT_JSON_SCHEMA
};

static const char *const format_names[] = {"text", "json_object", "json_schema", NULL};

typedef struct {
    unsigned type;
    msgpack_object json_schema; // where chat completions have the schema
    msgpack_object schema;
} format_fields;

static const td_param type_params[] = {
    TD_PARAM_CHOICE(format_fields, type, .choices = format_names, .required = true),
};
static const td_param wrapper_params[] = {TD_PARAM_VALUE(format_fields, json_schema, .help = "")};
static const td_param schema_params[] = {TD_PARAM_VALUE(format_fields, schema, .help = "")};

// A schema is always enforced, and is not shown to the model.
static const td_unused_field about_schema[] = {
    {.name = "name"},
    {.name = "description"},
    {.name = "strict"},
    {0},
};

static td_generate *job_of(td_http_request *request)
{
    return &((td_generation *)request->state)->spec.job.generate;
}

static td_status set_format(td_http_request *request, const format_fields *given, const char *name,
                            td_error *error)
{
    td_generate *job = job_of(request);

    if (td_is_absent(&given->schema) == (given->type == FORMAT_JSON_SCHEMA)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s must have a schema if its type is 'json_schema', and only then. For any "
                       "JSON object, use the type 'json_object'",
                       name);
    }
    if (given->type == FORMAT_TEXT) {
        return TD_OK;
    }
    if (job->json_schema.data || job->regex.data || job->choice.count > 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s cannot be used with structured_outputs",
                       name);
    }
    job->json_schema = td_text_of(ANY_OBJECT);
    return given->type == FORMAT_JSON_SCHEMA
               ? td_json_text(&job->json_schema, &given->schema, &request->arena, error)
               : TD_OK;
}

td_status td_read_response_format(td_http_request *request, const msgpack_object *value,
                                  td_error *error)
{
    static const td_fields outer = {
        .signature = {{TD_TABLE(type_params, 0), TD_TABLE(wrapper_params, 0)}}};
    static const td_fields inner = {{{TD_TABLE(schema_params, 0)}}, {about_schema}};
    format_fields given = {0};

    if (td_is_absent(value)) {
        return TD_OK;
    }
    TD_TRY(td_read_inner_fields(&given, request, &outer, "response_format", value, error));
    TD_TRY(td_read_inner_fields(&given, request, &inner, "response_format.json_schema",
                                &given.json_schema, error));
    return set_format(request, &given, "response_format", error);
}

td_status td_read_text_format(td_http_request *request, const msgpack_object *value,
                              td_error *error)
{
    static const td_fields fields = {{{TD_TABLE(type_params, 0), TD_TABLE(schema_params, 0)}},
                                     {about_schema}};
    format_fields given = {0};

    if (td_is_absent(value)) {
        return TD_OK;
    }
    TD_TRY(td_read_inner_fields(&given, request, &fields, "text.format", value, error));
    return set_format(request, &given, "text.format", error);
}

// ---- vLLM's ----

typedef struct {
    msgpack_object json;
    bool json_object;
    td_text regex;
    td_texts choice;
} structured_fields;

static const td_param structured_params[] = {
    TD_PARAM_VALUE(structured_fields, json, .help = "a schema, or its text"),
    TD_PARAM_BOOL(structured_fields, json_object, .fallback = false),
    TD_PARAM_TEXT(structured_fields, regex, .help = "matches the whole reply"),
    TD_PARAM_TEXTS(structured_fields, choice, .help = "the reply is one of these"),
};

static const td_unused_field unused_structured[] = {
    {.name = "disable_fallback"},
    {"grammar", .refusal = "tensord has only json, json_object, regex and choice"},
    {"structural_tag", .refusal = "tensord has only json, json_object, regex and choice"},
    {"whitespace_pattern", .refusal = "the white space in JSON has fixed bounds"},
    {"disable_any_whitespace", .refusal = "the white space in JSON has fixed bounds"},
    {"disable_additional_properties", .refusal = "that is for the schema to say"},
    {0},
};

td_status td_read_structured_outputs(td_http_request *request, const msgpack_object *value,
                                     td_error *error)
{
    static const td_fields fields = {{{TD_TABLE(structured_params, 0)}}, {unused_structured}};
    td_generate *job = job_of(request);
    structured_fields given = {0};

    if (td_is_absent(value)) {
        return TD_OK;
    }
    TD_TRY(td_read_inner_fields(&given, request, &fields, "structured_outputs", value, error));
    if (!td_is_absent(&given.json) + given.json_object + !!given.regex.data +
            (given.choice.count > 0) !=
        1) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "structured_outputs takes exactly one of json, json_object, regex and a "
                       "choice that is not empty");
    }
    job->regex = given.regex;
    job->choice = given.choice;
    if (given.json_object) {
        job->json_schema = td_text_of(ANY_OBJECT);
    }
    return td_is_absent(&given.json) || td_value_text(&job->json_schema, &given.json)
               ? TD_OK
               : td_json_text(&job->json_schema, &given.json, &request->arena, error);
}
