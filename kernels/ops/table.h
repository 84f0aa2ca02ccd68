// What the files behind op.h share.
#ifndef TD_OPS_TABLE_H
#define TD_OPS_TABLE_H

#include "kernels/ops/op.h"

// Fills in the id, the type and may_be_input, from the name.
void td_describe_attribute(td_op_attribute *attribute, td_op_id op);

// Runs a back end's function for a checked call. It is NULL where this build has none.
td_status td_op_run(td_op_call *call, td_op_function *function, td_error *error);

static inline bool td_text_spells(td_text text, const char *word)
{
    return text.size == strlen(word) && memcmp(text.data, word, text.size) == 0;
}

// For "%.*s": no more of a client's text than a message has room for.
#define TD_QUOTE(text) (int)TD_MIN((text).size, 64), (text).size > 0 ? (text).data : ""

#endif
