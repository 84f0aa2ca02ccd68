// The tests, which follow `is`.
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/write.h"

#define KIND(name) (1 << JINJA_##name)

// Jinja's undefined value has a length and items, and can be called, if only to fail.
#define SEQUENCES                                                                                  \
    (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT))
#define CALLABLES (KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION))

static jinja_value is_of_kind(jinja_run *run, const jinja_call *call)
{
    (void)run;
    return jinja_boolean(call->variant & 1 << call->self.kind);
}

static jinja_value is_boolean(jinja_run *run, const jinja_call *call)
{
    (void)run;
    return jinja_boolean(call->self.kind == JINJA_BOOLEAN && call->self.integer == call->variant);
}

static jinja_value is_same(jinja_run *run, const jinja_call *call)
{
    const jinja_value a = call->self;
    const jinja_value b = call->given[0];
    const bool has_items = jinja_is_array(a) || a.kind == JINJA_DICT;

    return jinja_boolean(a.kind == b.kind && a.kind != JINJA_UNDEFINED &&
                         (!has_items || a.items == b.items) && jinja_equal(run, a, b));
}

static jinja_value compare(jinja_run *run, const jinja_call *call)
{
    return jinja_operate(run, call->variant, call->self, call->given[0]);
}

static jinja_value leaves_remainder(jinja_run *run, const jinja_call *call)
{
    const jinja_value divisor = jinja_or(call->given[0], jinja_integer(2));
    const jinja_value remainder = jinja_operate(run, JINJA_REMAINDER, call->self, divisor);

    return jinja_boolean(jinja_equal(run, remainder, jinja_integer(call->variant)));
}

static jinja_value is_in_case(jinja_run *run, const jinja_call *call)
{
    const td_text name = jinja_text(jinja_word(call->variant ? "isupper" : "islower"));

    return jinja_call_builtin(run, jinja_find_builtin(jinja_string_methods, name),
                              jinja_printed(run, call->self), call->rest);
}

const jinja_builtin jinja_tests[] = {
    {"defined", is_of_kind, .variant = ~KIND(UNDEFINED)},
    {"undefined", is_of_kind, .variant = KIND(UNDEFINED)},
    {"none", is_of_kind, .variant = KIND(NONE)},
    {"boolean", is_of_kind, .variant = KIND(BOOLEAN)},
    {"integer", is_of_kind, .variant = KIND(INTEGER)},
    {"float", is_of_kind, .variant = KIND(FLOAT)},
    {"number", is_of_kind, .variant = KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"string", is_of_kind, .variant = KIND(STRING)},
    {"mapping", is_of_kind, .variant = KIND(DICT)},
    {"sequence", is_of_kind, .variant = SEQUENCES},
    {"iterable", is_of_kind, .variant = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP)},
    {"callable", is_of_kind, .variant = CALLABLES},
    {"true", is_boolean, .variant = true},
    {"false", is_boolean, .variant = false},
    {"sameas", is_same, {"other"}, .required = 1},
    {"even", leaves_remainder, .variant = 0},
    {"odd", leaves_remainder, .variant = 1},
    {"divisibleby", leaves_remainder, {"num"}, .required = 1},
    {"lower", is_in_case, .variant = false},
    {"upper", is_in_case, .variant = true},
    {"in", compare, {"seq"}, 1, .variant = JINJA_IN},
    {"==", compare, {"other"}, 1, .variant = JINJA_EQUAL},
    {"eq", compare, {"other"}, 1, .variant = JINJA_EQUAL},
    {"equalto", compare, {"other"}, 1, .variant = JINJA_EQUAL},
    {"!=", compare, {"other"}, 1, .variant = JINJA_NOT_EQUAL},
    {"ne", compare, {"other"}, 1, .variant = JINJA_NOT_EQUAL},
    {"<", compare, {"other"}, 1, .variant = JINJA_LESS},
    {"lt", compare, {"other"}, 1, .variant = JINJA_LESS},
    {"lessthan", compare, {"other"}, 1, .variant = JINJA_LESS},
    {"<=", compare, {"other"}, 1, .variant = JINJA_LESS_OR_EQUAL},
    {"le", compare, {"other"}, 1, .variant = JINJA_LESS_OR_EQUAL},
    {">", compare, {"other"}, 1, .variant = JINJA_GREATER},
    {"gt", compare, {"other"}, 1, .variant = JINJA_GREATER},
    {"greaterthan", compare, {"other"}, 1, .variant = JINJA_GREATER},
    {">=", compare, {"other"}, 1, .variant = JINJA_GREATER_OR_EQUAL},
    {"ge", compare, {"other"}, 1, .variant = JINJA_GREATER_OR_EQUAL},
    {0},
};
