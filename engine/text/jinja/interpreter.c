// A walk over the tree. The heap is marked around each output, condition, round of a loop and call
// of a macro, so that what these needed only for a while does not add up.
#include "engine/text/jinja/interpreter.h"

#include "engine/text/jinja/access.h"
#include "engine/text/jinja/write.h"

typedef struct binding {
    int variable;
    jinja_value value;
    struct binding *older;
} binding;

// Each round of a loop has its own, as have a macro's call and a block. An `if` has none.
typedef struct jinja_scope {
    struct jinja_scope *outer; // NULL in the outermost, whose variables are the globals
    binding *newest;
    jinja_value *globals;
} jinja_scope;

typedef enum {
    GOES_ON,
    BREAKS,
    CONTINUES,
} flow;

static jinja_value evaluate(jinja_run *run, jinja_scope *scope, const jinja_node *node);
static flow execute(jinja_run *run, jinja_scope *scope, const jinja_node *first);

// On the heap, because a macro or a loop that holds it can be stored in a namespace.
static jinja_scope *inner_scope(jinja_run *run, jinja_scope *outer)
{
    jinja_scope *scope = JINJA_NEW(run, jinja_scope, 1);

    *scope = (jinja_scope){outer, .globals = outer->globals};
    return scope;
}

static jinja_value *find_in(jinja_run *run, const jinja_scope *scope, int variable)
{
    for (binding *it = scope->newest; it; it = it->older, run->steps++) {
        if (it->variable == variable) {
            return &it->value;
        }
    }
    return NULL;
}

static jinja_value look_up(jinja_run *run, const jinja_scope *scope, int variable)
{
    for (; scope->outer; scope = scope->outer, run->steps++) {
        const jinja_value *value = find_in(run, scope, variable);
        if (value) {
            return *value;
        }
    }
    return scope->globals[variable];
}

static void bind(jinja_run *run, jinja_scope *scope, int variable, jinja_value value)
{
    jinja_value *place = scope->outer ? find_in(run, scope, variable) : &scope->globals[variable];

    if (!place) {
        binding *added = JINJA_NEW(run, binding, 1);
        *added = (binding){variable, .older = scope->newest};
        scope->newest = added;
        place = &added->value;
    }
    *place = value;
}

static size_t count_nodes(const jinja_node *node)
{
    size_t count = 0;

    for (; node; node = node->next) {
        count++;
    }
    return count;
}

static void assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value)
{
    jinja_descend(run);
    if (target->kind == NODE_VARIABLE) {
        bind(run, scope, target->variable, value);
    } else if (target->kind == NODE_TUPLE) {
        const jinja_value values = jinja_items(run, value);
        const size_t count = count_nodes(target->items);
        size_t i = 0;

        if (values.count != count) {
            jinja_fail(run, "%u values cannot be given to %zu names", values.count, count);
        }
        for (const jinja_node *item = target->items; item; item = item->next) {
            assign(run, scope, item, values.items[i++]);
        }
    } else {
        jinja_store(run, evaluate(run, scope, target->left), target->value, value);
    }
    jinja_ascend(run);
}

static jinja_value evaluate_items(jinja_run *run, jinja_scope *scope, const jinja_node *first)
{
    jinja_value list = jinja_new_list(run, count_nodes(first));

    for (const jinja_node *item = first; item; item = item->next) {
        jinja_append(run, &list, evaluate(run, scope, item));
    }
    return list;
}

static jinja_arguments evaluate_arguments(jinja_run *run, jinja_scope *scope,
                                          const jinja_node *first)
{
    jinja_value values = jinja_new_list(run, count_nodes(first));
    jinja_value named = jinja_new_list(run, 0);

    for (const jinja_node *item = first; item; item = item->next) {
        if (item->kind == NODE_NAMED) {
            jinja_append(run, &named, item->value);
            jinja_append(run, &named, evaluate(run, scope, item->right));
        } else {
            jinja_append(run, &values, evaluate(run, scope, item));
        }
    }
    return (jinja_arguments){values, jinja_dict_of(run, named)};
}

// Defaults come last, because they may read any other parameter.
static void bind_parameters(jinja_run *run, jinja_scope *scope, const jinja_node *macro,
                            jinja_arguments arguments)
{
    size_t used = 0;

    for (int pass = 0; pass < 2; pass++) {
        size_t i = 0;

        for (const jinja_node *it = macro->items; it; it = it->next, i++) {
            const jinja_value *given = i < arguments.values.count
                                           ? &arguments.values.items[i]
                                           : jinja_find(run, arguments.named, it->value);
            if (pass == 0) {
                bind(run, scope, it->variable,
                     given ? *given : jinja_undefined(jinja_text(it->value)));
                used += given != NULL;
            } else if (!given && it->right) {
                bind(run, scope, it->variable, evaluate(run, scope, it->right));
            }
        }
    }
    if (used < (size_t)arguments.values.count + arguments.named.count) {
        jinja_fail(run, "the macro '%.*s' got an argument that it does not take",
                   JINJA_SHOWN(jinja_text(macro->left->value)));
    }
}

// What a body writes, in a scope of its own. A macro's gets arguments.
static jinja_value capture(jinja_run *run, jinja_scope *outer, const jinja_node *node,
                           const jinja_arguments *arguments)
{
    const size_t start = run->size;
    const jinja_mark mark = jinja_set_mark(run);
    jinja_scope *scope = inner_scope(run, outer);

    if (arguments) {
        bind_parameters(run, scope, node, *arguments);
    }
    execute(run, scope, node->body);
    jinja_release(run, mark);
    return jinja_capture(run, start);
}

__attribute__((noreturn)) static void fail_to_call(jinja_run *run, const jinja_node *node,
                                                   jinja_value callee, jinja_value owner)
{
    if (callee.kind == JINJA_UNDEFINED && node->left->kind == NODE_ATTRIBUTE) {
        const bool has_methods =
            owner.kind == JINJA_STRING || owner.kind == JINJA_LIST || owner.kind == JINJA_DICT;
        jinja_stop(run, has_methods ? TD_UNSUPPORTED : TD_INVALID_ARGUMENT,
                   "the method '%.*s' of %s is not supported",
                   JINJA_SHOWN(jinja_text(node->left->value)), jinja_kind_name(owner));
    }
    jinja_wrong_kind(run, callee, "a macro or a function");
}

static jinja_value call(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const bool is_method = node->left->kind == NODE_ATTRIBUTE;
    const jinja_value owner = evaluate(run, scope, is_method ? node->left->left : node->left);
    const jinja_value callee = is_method ? jinja_attribute(run, owner, node->left->value) : owner;
    const jinja_arguments arguments = evaluate_arguments(run, scope, node->items);

    run->line = node->line;
    if (callee.kind == JINJA_MACRO) {
        return capture(run, callee.scope, callee.macro, &arguments);
    }
    if (callee.kind != JINJA_FUNCTION) {
        fail_to_call(run, node, callee, owner);
    }
    return jinja_call_builtin(run, callee.function, callee.self ? *callee.self : callee, arguments);
}

static jinja_value filter_or_test(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                  jinja_value subject)
{
    if (!node->builtin) {
        jinja_refuse(run, "the %s '%.*s'", node->kind == NODE_TEST ? "test" : "filter",
                     JINJA_SHOWN(jinja_text(node->value)));
    }
    return jinja_call_builtin(run, node->builtin, subject,
                              evaluate_arguments(run, scope, node->items));
}

static bool compare(jinja_run *run, jinja_scope *scope, const jinja_node *links, jinja_value left)
{
    for (const jinja_node *link = links; link; link = link->next) {
        const jinja_value right = evaluate(run, scope, link->right);

        if (!jinja_operate(run, link->operation, left, right).integer) {
            return false;
        }
        left = right;
    }
    return true;
}

static bool holds(jinja_run *run, jinja_scope *scope, const jinja_node *condition)
{
    const jinja_mark mark = jinja_set_mark(run);
    const bool is_true = jinja_is_true(evaluate(run, scope, condition));

    jinja_release(run, mark);
    return is_true;
}

// The nodes that begin by evaluating their left side.
static jinja_value go_on_from(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                              jinja_value left)
{
    const jinja_value *bounds;

    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return jinja_attribute(run, left, node->value);
    case NODE_SUBSCRIPT:
        return jinja_subscript(run, left, evaluate(run, scope, node->right));
    case NODE_SLICE:
        bounds = evaluate_items(run, scope, node->items).items;
        return jinja_slice(run, left, bounds[0], bounds[1], bounds[2]);
    case NODE_FILTER:
    case NODE_TEST:
        return filter_or_test(run, scope, node, left);
    case NODE_NOT:
        return jinja_boolean(!jinja_is_true(left));
    case NODE_SIGN:
        return node->operation == JINJA_ADD
                   ? jinja_operate(run, JINJA_SUBTRACT, left, jinja_integer(0))
                   : jinja_negate(run, left);
    case NODE_AND:
        return jinja_is_true(left) ? evaluate(run, scope, node->right) : left;
    case NODE_OR:
        return jinja_is_true(left) ? left : evaluate(run, scope, node->right);
    case NODE_COMPARISON:
        return jinja_boolean(compare(run, scope, node->items, left));
    default:
        return jinja_operate(run, node->operation, left, evaluate(run, scope, node->right));
    }
}

static jinja_value compute(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    jinja_value value;

    switch (node->kind) {
    case NODE_CONSTANT:
        return node->value;
    case NODE_VARIABLE:
        return look_up(run, scope, node->variable);
    case NODE_LIST:
    case NODE_TUPLE:
        value = evaluate_items(run, scope, node->items);
        value.kind = node->kind == NODE_LIST ? JINJA_LIST : JINJA_TUPLE;
        return value;
    case NODE_DICT:
        return jinja_dict_of(run, evaluate_items(run, scope, node->items));
    case NODE_CALL:
        return call(run, scope, node);
    case NODE_CAPTURE:
        return capture(run, scope, node, NULL);
    case NODE_CONDITIONAL:
        node = holds(run, scope, node->condition) ? node->left : node->right;
        return node ? evaluate(run, scope, node) : JINJA_VALUE(UNDEFINED);
    default:
        return go_on_from(run, scope, node, evaluate(run, scope, node->left));
    }
}

static jinja_value evaluate(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const int outer_line = run->line;

    run->line = node->line;
    jinja_descend(run);
    const jinja_value value = compute(run, scope, node);
    jinja_ascend(run);
    run->line = outer_line;
    return value;
}

static void output(jinja_run *run, jinja_scope *scope, const jinja_node *expression)
{
    const jinja_mark mark = jinja_set_mark(run);

    jinja_print(run, evaluate(run, scope, expression));
    jinja_release(run, mark);
}

// An `elif` is an `if` that stands alone in an `else`. A long chain of them takes no depth.
static flow branch(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    while (!holds(run, scope, node->condition)) {
        node = node->otherwise;
        if (!node || node->kind != NODE_IF || node->next) {
            return execute(run, scope, node);
        }
    }
    return execute(run, scope, node->body);
}

typedef struct {
    jinja_loop loop;
    const jinja_node *node;
    jinja_scope *scope;
} running_loop;

static bool accepts(jinja_run *run, jinja_loop *loop, jinja_value item)
{
    const running_loop *self = TD_CONTAINER_OF(loop, running_loop, loop);
    const jinja_mark mark = jinja_set_mark(run);
    jinja_scope *scope = inner_scope(run, self->scope);

    assign(run, scope, self->node->left, item);
    const bool is_accepted = holds(run, scope, self->node->condition);
    jinja_release(run, mark);
    return is_accepted;
}

static jinja_loop *start_loop(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    running_loop *self = JINJA_NEW(run, running_loop, 1);
    const jinja_value items = jinja_items(run, evaluate(run, scope, node->right));

    *self = (running_loop){{.items = items, .accepts = accepts}, node, scope};
    if (node->condition) {
        self->loop.untried = items;
        self->loop.items = jinja_new_list(run, items.count);
    }
    return &self->loop;
}

// As in jinja2, the `else` runs if no round has reached the end of the body.
static flow run_loop(jinja_run *run, jinja_scope *outer, const jinja_node *node)
{
    const jinja_mark whole = jinja_set_mark(run);
    jinja_loop *loop = start_loop(run, outer, node);
    bool has_finished_round = false;
    flow ending = GOES_ON;

    for (size_t i = 0; ending != BREAKS && jinja_loop_has(run, loop, i); i++) {
        const jinja_mark round = jinja_set_mark(run);
        jinja_scope *scope = inner_scope(run, outer);

        loop->index = i;
        run->line = node->line;
        bind(run, scope, JINJA_LOOP_VARIABLE, JINJA_VALUE(LOOP, .loop = loop));
        assign(run, scope, node->left, loop->items.items[i]);
        ending = execute(run, scope, node->body);
        has_finished_round |= ending == GOES_ON;
        jinja_release(run, round);
    }
    ending = has_finished_round ? GOES_ON : execute(run, inner_scope(run, outer), node->otherwise);
    jinja_release(run, whole);
    return ending;
}

static void generate(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const size_t start = run->size;

    execute(run, inner_scope(run, scope), node->body);
    jinja_spend_bytes(run, run->size - start);
    for (size_t at = start; at < run->size; at++) {
        run->origins[at] |= JINJA_GENERATED;
    }
}

static flow execute_one(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    switch (node->kind) {
    case NODE_IF:
        return branch(run, scope, node);
    case NODE_FOR:
        return run_loop(run, scope, node);
    case NODE_BREAK:
        return BREAKS;
    case NODE_CONTINUE:
        return CONTINUES;
    case NODE_SET:
        assign(run, scope, node->left, evaluate(run, scope, node->right));
        return GOES_ON;
    case NODE_MACRO:
        assign(run, scope, node->left, JINJA_VALUE(MACRO, .macro = node, .scope = scope));
        return GOES_ON;
    case NODE_GENERATION:
        generate(run, scope, node);
        return GOES_ON;
    default:
        output(run, scope, node->left);
        return GOES_ON;
    }
}

static flow execute(jinja_run *run, jinja_scope *scope, const jinja_node *first)
{
    flow ending = GOES_ON;

    if (run->cancelled && atomic_load_explicit(run->cancelled, memory_order_relaxed)) {
        jinja_stop(run, TD_CANCELLED, "the call was cancelled");
    }
    jinja_descend(run);
    for (const jinja_node *node = first; node && ending == GOES_ON; node = node->next) {
        run->line = node->line;
        ending = execute_one(run, scope, node);
    }
    jinja_ascend(run);
    return ending;
}

void jinja_interpret(jinja_run *run, const jinja_node *first, jinja_value *globals)
{
    jinja_scope outermost = {.globals = globals};

    execute(run, &outermost, first);
}
