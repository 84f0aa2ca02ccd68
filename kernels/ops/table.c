// Takes the rows of ops.def apart, once, and finds an op by its name.
#include "kernels/ops/table.h"

#include <assert.h>
#include <pthread.h>

#define MAX_WORDS 12
#define MAX_LIST_BYTES 128
#define MAX_NAME_BYTES 32

// Each list is a copy, which is then cut into words.
static struct row {
    td_op op;
    char input_list[MAX_LIST_BYTES];
    char output_list[MAX_LIST_BYTES];
    char attribute_list[MAX_LIST_BYTES];
    td_op_input inputs[MAX_WORDS];
    const char *outputs[TD_MAX_OP_OUTPUTS];
    td_op_attribute attributes[MAX_WORDS];
} rows[TD_OP_COUNT];

static const struct {
    const char *name;
    const char *inputs;
    const char *outputs;
    const char *attributes;
    const char *summary;
} definitions[] = {
#define TD_OP(name, family, ...) {#name, __VA_ARGS__},
#include "kernels/ops/ops.def"
#undef TD_OP
};

static char *copy_list(char *copy, const char *list)
{
    assert(strlen(list) < MAX_LIST_BYTES);
    memcpy(copy, list, strlen(list) + 1);
    return *copy ? copy : NULL;
}

// Ends the word at the mark, and returns what follows that, or NULL if there is no mark.
static const char *cut(char *word, char mark)
{
    char *place = strchr(word, mark);

    if (place) {
        *place++ = '\0';
    }
    return place;
}

static void read_row(struct row *row, td_op_id id)
{
    td_op *op = &row->op;
    char *rest;
    char *word;

    *op = (td_op){.id = id,
                  .name = definitions[id].name,
                  .summary = definitions[id].summary,
                  .inputs = row->inputs,
                  .outputs = row->outputs,
                  .attributes = row->attributes};

    rest = copy_list(row->input_list, definitions[id].inputs);
    while ((word = strsep(&rest, " "))) {
        assert(op->input_count < MAX_WORDS);
        td_op_input *input = &row->inputs[op->input_count++];

        input->name = word;
        input->repeats = cut(word, '.') != NULL;
        input->optional = cut(word, '?') != NULL;
    }

    rest = copy_list(row->output_list, definitions[id].outputs);
    while ((word = strsep(&rest, " "))) {
        assert(op->output_count < TD_MAX_OP_OUTPUTS);
        row->outputs[op->output_count++] = word;
    }

    rest = copy_list(row->attribute_list, definitions[id].attributes);
    while ((word = strsep(&rest, " "))) {
        assert(op->attribute_count < MAX_WORDS);
        td_op_attribute *attribute = &row->attributes[op->attribute_count++];

        attribute->name = word;
        attribute->fallback = cut(word, '=');
        attribute->required = !attribute->fallback && !cut(word, '?');
        td_describe_attribute(attribute, id);
    }
}

static void read_rows(void)
{
    for (int id = 0; id < TD_OP_COUNT; id++) {
        read_row(&rows[id], id);
    }
}

const td_op *td_op_at(td_op_id id)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_rows);
    return &rows[id].op;
}

// The fewest insertions, deletions and replacements that turn one into the other.
static size_t edit_distance(td_text given, const char *name)
{
    size_t distances[MAX_NAME_BYTES + 1];

    for (size_t i = 0; i <= given.size; i++) {
        distances[i] = i;
    }
    for (; *name; name++) {
        size_t diagonal = distances[0]++;

        for (size_t i = 1; i <= given.size; i++) {
            const size_t replacing = diagonal + (given.data[i - 1] != *name);

            diagonal = distances[i];
            distances[i] = TD_MIN(replacing, TD_MIN(distances[i], distances[i - 1]) + 1);
        }
    }
    return distances[given.size];
}

static const char *nearest_name(td_text given)
{
    const char *nearest = NULL;
    size_t least = given.size / 3 + 2;

    for (int id = 0; id < TD_OP_COUNT && given.size <= MAX_NAME_BYTES; id++) {
        const size_t distance = edit_distance(given, definitions[id].name);

        if (distance < least) {
            nearest = definitions[id].name;
            least = distance;
        }
    }
    return nearest;
}

td_status td_op_find(const td_op **op, td_text name, td_error *error)
{
    for (int id = 0; id < TD_OP_COUNT && name.size > 0; id++) {
        if (name.data[0] == definitions[id].name[0] && td_text_spells(name, definitions[id].name)) {
            *op = td_op_at(id);
            return TD_OK;
        }
    }

    const char *nearest = nearest_name(name);
    if (nearest) {
        return td_fail(error, TD_NOT_FOUND, "unknown op '%.*s'; did you mean '%s'?", TD_QUOTE(name),
                       nearest);
    }
    return td_fail(error, TD_NOT_FOUND, "unknown op '%.*s'; describe lists them", TD_QUOTE(name));
}
