// The post-processors that add tokens around a text, and around a pair of texts.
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

// TemplateProcessing lists special tokens, by name, and the texts themselves. `sides` are the
// places before, between and after `count` texts.
static td_status read_items(td_template_ids *sides, size_t count, const json_t *items,
                            const json_t *tokens, td_error *error)
{
    size_t texts = 0;

    for (size_t i = 0; i < json_array_size(items) && texts <= count; i++) {
        const json_t *item = json_array_get(items, i);
        const char *name =
            json_string_value(json_object_get(json_object_get(item, "SpecialToken"), "id"));
        const json_t *ids = json_object_get(json_object_get(tokens, name ? name : ""), "ids");

        if (json_object_get(item, "Sequence")) {
            texts++;
            continue;
        }
        if (!ids) {
            return td_fail(error, TD_UNSUPPORTED, "its item %zu is none of its special_tokens",
                           i + 1);
        }
        for (size_t j = 0; j < json_array_size(ids); j++) {
            TD_TRY(add_id(&sides[texts], json_array_get(ids, j), error));
        }
    }
    return texts == count ? TD_OK
                          : td_fail(error, TD_UNSUPPORTED, "it must hold the text exactly once");
}

// Returns false unless A comes before B, and the type changes at most once, between the two.
static bool read_types(td_pair_template *pair, const json_t *items, const json_t *tokens)
{
    json_int_t last_type = 0;
    size_t texts = 0;

    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *text = json_object_get(json_array_get(items, i), "Sequence");
        const json_t *item =
            text ? text : json_object_get(json_array_get(items, i), "SpecialToken");
        const json_int_t type = json_integer_value(json_object_get(item, "type_id"));

        if ((type != last_type && (type != 1 || texts != 1)) ||
            (text && !td_setting_is(text, "id", texts == 0 ? "A" : "B"))) {
            return false;
        }
        if (!text && texts == 1 && type == 0) {
            const char *name = json_string_value(json_object_get(item, "id"));

            pair->first_type_between +=
                json_array_size(json_object_get(json_object_get(tokens, name ? name : ""), "ids"));
        }
        texts += text != NULL;
        last_type = type;
    }
    pair->has_one_type = last_type == 0;
    return true;
}

// Most models never get a pair, so a template for one is refused only when it is used.
td_status td_read_template(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const json_t *tokens = json_object_get(json, "special_tokens");
    const json_t *pair_items = json_object_get(json, "pair");
    td_template *template = &pipeline->template;
    td_template_ids sides[2] = {0};
    td_pair_template pair = {0};
    td_error ignored;

    TD_TRY(check_first(template, error));
    TD_TRY(read_items(sides, 1, json_object_get(json, "single"), tokens, error));
    pair.is_unsupported = read_items(pair.sides, 2, pair_items, tokens, &ignored) != TD_OK ||
                          !read_types(&pair, pair_items, tokens);
    template->prefix = sides[0];
    template->suffix = sides[1];
    template->pair = pair;
    return TD_OK;
}

// BertProcessing and RobertaProcessing have a name and an id for each side. RoBERTa's has two
// separators between a pair, and no token types.
td_status td_read_cls_and_sep(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const bool is_roberta = td_setting_is(json, "type", "RobertaProcessing");
    td_template *template = &pipeline->template;

    TD_TRY(check_first(template, error));
    TD_TRY(add_id(&template->prefix, json_array_get(json_object_get(json, "cls"), 1), error));
    TD_TRY(add_id(&template->suffix, json_array_get(json_object_get(json, "sep"), 1), error));

    const int32_t separator = template->suffix.ids[0];
    template->pair = (td_pair_template){
        .sides = {template->prefix, {{separator, separator}, is_roberta ? 2 : 1}, template->suffix},
        .first_type_between = 1,
        .has_one_type = is_roberta,
    };
    return td_read_offset_trimming(pipeline, json, error);
}
