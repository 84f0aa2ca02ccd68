// Cuts texts as transformers' "longest_first" does, and puts the template around them.
#include "engine/text/template/input.h"

#include <string.h>

static td_tokens tokens_of(const td_template_ids *side)
{
    return (td_tokens){side->ids, side->count};
}

static void cut(td_tokens *text, size_t most, bool from_start)
{
    if (text->count > most) {
        text->ids += from_start ? text->count - most : 0;
        text->count = most;
    }
}

// The shorter text keeps up to half of the room, and the longer one has the rest.
static void fit(td_tokens *first, td_tokens *second, size_t room, bool from_start)
{
    td_tokens *longer = first->count > second->count ? first : second;
    td_tokens *shorter = longer == first ? second : first;

    cut(shorter, room / 2, from_start);
    cut(longer, room - shorter->count, from_start);
}

td_status td_template_input(td_model_input *input, const td_template *template, td_tokens first,
                            const td_tokens *second, size_t most, td_error *error)
{
    const td_pair_template *pair = &template->pair;
    td_tokens *parts = input->parts;

    if (second && pair->is_unsupported) {
        return td_fail(
            error, TD_UNSUPPORTED,
            "the tokenizer's template for a pair of texts is not supported: it must hold "
            "them in order, and the token type 1 must start with or just before the second");
    }
    *input = second ? (td_model_input){.parts = {tokens_of(&pair->sides[0]), first,
                                                 tokens_of(&pair->sides[1]), *second,
                                                 tokens_of(&pair->sides[2])}}
                    : (td_model_input){.parts = {tokens_of(&template->prefix), first,
                                                 tokens_of(&template->suffix)}};

    const size_t added = parts[0].count + parts[2].count + parts[4].count;
    const size_t given = parts[1].count + parts[3].count;
    if (added > most) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the tokenizer's template adds %zu tokens, and an input can have only %zu",
                       added, most);
    }
    fit(&parts[1], &parts[3], most - added, template->truncates_start);

    input->count = added + parts[1].count + parts[3].count;
    input->cut_count = added + given - input->count;
    input->second_type_start = second && template->gives_types && !pair->has_one_type
                                   ? parts[0].count + parts[1].count + pair->first_type_between
                                   : input->count;
    return TD_OK;
}

void td_model_input_write(int32_t *ids, const td_model_input *input)
{
    for (size_t i = 0; i < TD_COUNT(input->parts); i++) {
        if (input->parts[i].count > 0) {
            memcpy(ids, input->parts[i].ids, input->parts[i].count * sizeof *ids);
            ids += input->parts[i].count;
        }
    }
}
