// What a model runs for one text or for a pair: their tokens within the template, cut to fit.
#ifndef TD_TEXT_TEMPLATE_INPUT_H
#define TD_TEXT_TEMPLATE_INPUT_H

#include "engine/text/encoding.h"

typedef struct {
    td_tokens parts[5];       // the template's and the texts' by turns. They point into those
    size_t count;             // of all tokens
    size_t second_type_start; // tokens from here on have the type 1, and those before it 0
    size_t cut_count;         // of the texts' tokens that were left out
} td_model_input;

// As td_tokenizer_input.
td_status td_template_input(td_model_input *input, const td_template *template, td_tokens first,
                            const td_tokens *second, size_t most, td_error *error);

// Writes `input->count` ids.
void td_model_input_write(int32_t *ids, const td_model_input *input);

#endif
