// Finds a builtin, and matches a call's arguments with its parameters.
#include "engine/text/jinja/builtin.h"

const jinja_builtin *jinja_find_builtin(const jinja_builtin *table, td_text name)
{
    for (; table->name; table++) {
        if (jinja_spells(name, table->name)) {
            return table;
        }
    }
    return NULL;
}

const jinja_builtin *jinja_find_filter(td_text name)
{
    const jinja_builtin *filter = jinja_find_builtin(jinja_filters, name);

    return filter ? filter : jinja_find_builtin(jinja_list_filters, name);
}

static void take_named(jinja_run *run, const jinja_builtin *builtin, jinja_call *call)
{
    const jinja_value named = call->rest.named;

    for (size_t i = 0; i < named.count; i++) {
        const td_text name = jinja_text(named.items[2 * i]);
        size_t at = 0;

        while (at < JINJA_MAX_PARAMETERS &&
               !(builtin->parameters[at] && jinja_spells(name, builtin->parameters[at]))) {
            at++;
        }
        if (at == JINJA_MAX_PARAMETERS) {
            jinja_fail(run, "'%s' has no argument '%.*s'", builtin->name, JINJA_SHOWN(name));
        }
        if (call->given[at].kind != JINJA_ABSENT) {
            jinja_fail(run, "'%s' got '%.*s' twice", builtin->name, JINJA_SHOWN(name));
        }
        call->given[at] = named.items[2 * i + 1];
    }
}

jinja_value jinja_call_builtin(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                               jinja_arguments arguments)
{
    jinja_call call = {.self = self, .variant = builtin->variant, .rest = arguments};
    jinja_value *values = &call.rest.values;

    jinja_spend(run, 4);
    if (!builtin->function) {
        jinja_refuse(run, "'%s'", builtin->name);
    }
    for (size_t i = 0; i < JINJA_MAX_PARAMETERS; i++) {
        call.given[i] = JINJA_VALUE(ABSENT);
        if (builtin->parameters[i] && values->count > 0) {
            call.given[i] = *values->items++;
            values->count--;
        }
    }
    if (!builtin->takes_rest) {
        if (values->count > 0) {
            jinja_fail(run, "'%s' got too many arguments", builtin->name);
        }
        take_named(run, builtin, &call);
    }
    for (int i = 0; i < builtin->required; i++) {
        if (call.given[i].kind == JINJA_ABSENT) {
            jinja_fail(run, "'%s' needs the argument '%s'", builtin->name, builtin->parameters[i]);
        }
    }
    return builtin->function(run, &call);
}
