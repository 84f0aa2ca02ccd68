// The post-processors that add tokens around a text.
#include "engine/text/stages.h"

static td_status check_first(const td_template *template, td_error *error)
{
    return template->prefix.count + template->suffix.count == 0
               ? TD_OK
               : td_fail(error, TD_UNSUPPORTED, "it is not supported after one that adds tokens");
}

static td_status add_id(td_template_ids *side, const json_t *id, td_error *error)
{
    return td_template_add(side, json_is_integer(id) ? json_integer_value(id) : TD_NO_TOKEN, error);
}

// TemplateProcessing lists special tokens, by name, and the text itself.
td_status td_read_template(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const json_t *items = json_object_get(json, "single");
    const json_t *tokens = json_object_get(json, "special_tokens");
    td_template_ids *side = &pipeline->template.prefix;
    size_t texts = 0;

    TD_TRY(check_first(&pipeline->template, error));
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        const char *name =
            json_string_value(json_object_get(json_object_get(item, "SpecialToken"), "id"));
        const json_t *ids = json_object_get(json_object_get(tokens, name ? name : ""), "ids");

        if (json_object_get(item, "Sequence")) {
            side = &pipeline->template.suffix;
            texts++;
        } else if (!ids) {
            return td_fail(error, TD_UNSUPPORTED, "its item %zu is none of its special_tokens",
                           i + 1);
        }
        for (size_t j = 0; j < json_array_size(ids); j++) {
            TD_TRY(add_id(side, json_array_get(ids, j), error));
        }
    }
    return texts == 1 ? TD_OK
                      : td_fail(error, TD_UNSUPPORTED, "it must hold the text exactly once");
}

// BertProcessing and RobertaProcessing have a pair of a name and an id for each side.
td_status td_read_cls_and_sep(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    td_template *template = &pipeline->template;

    TD_TRY(check_first(template, error));
    TD_TRY(add_id(&template->prefix, json_array_get(json_object_get(json, "cls"), 1), error));
    TD_TRY(add_id(&template->suffix, json_array_get(json_object_get(json, "sep"), 1), error));
    return td_read_offset_trimming(pipeline, json, error);
}
