// Recursive descent, from the tightest binding to the loosest.
#include "engine/text/jinja/expression_parser.h"

jinja_token jinja_advance(jinja_parser *parser)
{
    const jinja_token token = parser->token;

    parser->token = jinja_next_token(&parser->lexer);
    return token;
}

static bool is_word(jinja_token token, const char *word)
{
    return (token.kind == TOKEN_NAME || token.kind == TOKEN_SYMBOL) &&
           jinja_spells(token.text, word);
}

bool jinja_sees(const jinja_parser *parser, const char *word)
{
    return is_word(parser->token, word);
}

static bool sees_next(const jinja_parser *parser, const char *word)
{
    jinja_lexer ahead = parser->lexer;

    return is_word(jinja_next_token(&ahead), word);
}

bool jinja_accept(jinja_parser *parser, const char *word)
{
    const bool is_there = jinja_sees(parser, word);

    if (is_there) {
        jinja_advance(parser);
    }
    return is_there;
}

__attribute__((noreturn)) static void fail_to_find(jinja_parser *parser, const char *wanted,
                                                   const char *quote)
{
    const jinja_token token = parser->token;

    if (token.kind == TOKEN_END || token.kind == TOKEN_CLOSE) {
        jinja_fail(parser->run, "expected %s%s%s, but the %s ends", quote, wanted, quote,
                   token.kind == TOKEN_END ? "template" : "tag");
    }
    jinja_fail(parser->run, "expected %s%s%s, but found '%.*s'", quote, wanted, quote,
               JINJA_SHOWN(token.text));
}

void jinja_expect(jinja_parser *parser, const char *word)
{
    if (!jinja_accept(parser, word)) {
        fail_to_find(parser, word, "'");
    }
}

jinja_token jinja_expect_kind(jinja_parser *parser, jinja_token_kind kind, const char *wanted)
{
    if (parser->token.kind != kind) {
        fail_to_find(parser, wanted, "");
    }
    return jinja_advance(parser);
}

static jinja_value parse_name(jinja_parser *parser)
{
    return jinja_string(jinja_expect_kind(parser, TOKEN_NAME, "a name").text);
}

jinja_node *jinja_new_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *left)
{
    jinja_node *node = JINJA_NEW(parser->run, jinja_node, 1);

    *node = (jinja_node){kind, parser->token.line, .left = left};
    return node;
}

jinja_node *jinja_new_constant(jinja_parser *parser, jinja_value value)
{
    jinja_node *node = jinja_new_node(parser, NODE_CONSTANT, NULL);

    node->value = value;
    return node;
}

jinja_node *jinja_parse_variable(jinja_parser *parser)
{
    jinja_node *node = jinja_new_node(parser, NODE_VARIABLE, NULL);

    node->value = parse_name(parser);
    const td_text name = jinja_text(node->value);
    const json_t *known = json_object_getn(parser->variables, name.data, name.size);

    node->variable =
        known ? (int)json_integer_value(known) : (int)json_object_size(parser->variables);
    if (!known && json_object_setn_new_nocheck(parser->variables, name.data, name.size,
                                               json_integer(node->variable)) != 0) {
        jinja_out_of_memory(parser->run);
    }
    return node;
}

// A list, a tuple or a dict of constants is made once, here.
static jinja_node *fold(jinja_parser *parser, jinja_node *node)
{
    size_t count = 0;

    for (const jinja_node *item = node->items; item; item = item->next, count++) {
        if (item->kind != NODE_CONSTANT) {
            return node;
        }
    }
    jinja_value list = jinja_new_list(parser->run, count); // no room is left, as threads share it
    for (const jinja_node *item = node->items; item; item = item->next) {
        jinja_append(parser->run, &list, item->value);
    }
    list.kind = node->kind == NODE_TUPLE ? JINJA_TUPLE : JINJA_LIST;
    node->value = node->kind == NODE_DICT ? jinja_dict_of(parser->run, list) : list;
    node->kind = NODE_CONSTANT;
    return node;
}

jinja_node *jinja_parse_items(jinja_parser *parser, jinja_node *node, const char *closer,
                              jinja_node *(*parse_item)(jinja_parser *))
{
    jinja_node **end = &node->items;

    while (!jinja_sees(parser, closer)) {
        for (*end = parse_item(parser); *end;) {
            end = &(*end)->next;
        }
        if (!jinja_accept(parser, ",")) {
            break;
        }
    }
    jinja_expect(parser, closer);
    return node;
}

jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_node *(*parse_item)(jinja_parser *))
{
    jinja_node *last = parse_item(parser);

    if (!jinja_sees(parser, ",")) {
        return last;
    }
    jinja_node *tuple = jinja_new_node(parser, NODE_TUPLE, NULL);
    tuple->items = last;
    while (jinja_accept(parser, ",") && parser->token.kind != TOKEN_CLOSE &&
           !jinja_sees(parser, ")")) {
        last = last->next = parse_item(parser);
    }
    return fold(parser, tuple);
}

static jinja_node *parse_pair(jinja_parser *parser)
{
    jinja_node *key = jinja_parse_expression(parser);

    jinja_expect(parser, ":");
    key->next = jinja_parse_expression(parser);
    return key;
}

static jinja_node *parse_argument(jinja_parser *parser)
{
    if (jinja_sees(parser, "*") || jinja_sees(parser, "**")) {
        jinja_refuse(parser->run, "unpacking arguments with '%.*s'",
                     JINJA_SHOWN(parser->token.text));
    }
    if (parser->token.kind != TOKEN_NAME || !sees_next(parser, "=")) {
        return jinja_parse_expression(parser);
    }
    jinja_node *named = jinja_new_node(parser, NODE_NAMED, NULL);
    named->value = parse_name(parser);
    jinja_advance(parser);
    named->right = jinja_parse_expression(parser);
    return named;
}

// Strings that stand side by side are one.
static jinja_node *parse_strings(jinja_parser *parser)
{
    jinja_value string = jinja_advance(parser).value;

    while (parser->token.kind == TOKEN_STRING) {
        string = jinja_operate(parser->run, JINJA_ADD, string, jinja_advance(parser).value);
    }
    return jinja_new_constant(parser, jinja_string(jinja_text(string)));
}

static jinja_node *parse_word(jinja_parser *parser)
{
    if (jinja_accept(parser, "true") || jinja_accept(parser, "True")) {
        return jinja_new_constant(parser, jinja_boolean(true));
    }
    if (jinja_accept(parser, "false") || jinja_accept(parser, "False")) {
        return jinja_new_constant(parser, jinja_boolean(false));
    }
    if (jinja_accept(parser, "none") || jinja_accept(parser, "None")) {
        return jinja_new_constant(parser, JINJA_VALUE(NONE));
    }
    if (parser->is_in_macro && (jinja_sees(parser, "varargs") || jinja_sees(parser, "kwargs"))) {
        jinja_refuse(parser->run, "a macro's '%.*s'", JINJA_SHOWN(parser->token.text));
    }
    return jinja_parse_variable(parser);
}

static jinja_node *parse_primary(jinja_parser *parser)
{
    if (parser->token.kind == TOKEN_NAME) {
        return parse_word(parser);
    }
    if (parser->token.kind == TOKEN_STRING) {
        return parse_strings(parser);
    }
    if (jinja_accept(parser, "[")) {
        jinja_node *list = jinja_new_node(parser, NODE_LIST, NULL);
        return fold(parser, jinja_parse_items(parser, list, "]", jinja_parse_expression));
    }
    if (jinja_accept(parser, "{")) {
        jinja_node *dict = jinja_new_node(parser, NODE_DICT, NULL);
        return fold(parser, jinja_parse_items(parser, dict, "}", parse_pair));
    }
    if (jinja_accept(parser, "(")) {
        jinja_node *inside = jinja_sees(parser, ")")
                                 ? fold(parser, jinja_new_node(parser, NODE_TUPLE, NULL))
                                 : jinja_parse_tuple(parser, jinja_parse_expression);
        jinja_expect(parser, ")");
        return inside;
    }
    return jinja_new_constant(parser, jinja_expect_kind(parser, TOKEN_NUMBER, "a value").value);
}

jinja_node *jinja_parse_attribute(jinja_parser *parser, jinja_node *left)
{
    jinja_node *node = jinja_new_node(parser, NODE_ATTRIBUTE, left);

    if (parser->token.kind == TOKEN_NUMBER) {
        node->kind = NODE_SUBSCRIPT;
        node->right = parse_primary(parser);
    } else {
        node->value = parse_name(parser);
    }
    return node;
}

static jinja_node *parse_bound(jinja_parser *parser)
{
    return jinja_sees(parser, ":") || jinja_sees(parser, "]")
               ? jinja_new_constant(parser, JINJA_VALUE(NONE))
               : jinja_parse_tuple(parser, jinja_parse_expression);
}

static jinja_node *parse_subscript(jinja_parser *parser, jinja_node *left)
{
    jinja_node *node = jinja_new_node(parser, NODE_SUBSCRIPT, left);

    node->right = parse_bound(parser);
    if (jinja_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node->items = node->right;
        node->items->next = parse_bound(parser);
        jinja_accept(parser, ":");
        node->items->next->next = parse_bound(parser);
    }
    jinja_expect(parser, "]");
    return node;
}

static jinja_node *parse_call(jinja_parser *parser, jinja_node *left)
{
    return jinja_parse_items(parser, jinja_new_node(parser, NODE_CALL, left), ")", parse_argument);
}

static jinja_node *parse_postfix(jinja_parser *parser, jinja_node *node)
{
    for (;;) {
        if (jinja_accept(parser, ".")) {
            node = jinja_parse_attribute(parser, node);
        } else if (jinja_accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (jinja_accept(parser, "(")) {
            node = parse_call(parser, node);
        } else {
            return node;
        }
    }
}

// As in jinja2, a name that is unknown inside an `if` fails only if it is reached.
static jinja_node *parse_builtin(jinja_parser *parser, jinja_node_kind kind, jinja_node *left)
{
    jinja_node *node = jinja_new_node(parser, kind, left);

    node->value = parse_name(parser);
    const td_text name = jinja_text(node->value);
    node->builtin =
        kind == NODE_TEST ? jinja_find_builtin(jinja_tests, name) : jinja_find_filter(name);
    if (!node->builtin && !parser->is_in_if) {
        jinja_refuse(parser->run, "the %s '%.*s'", kind == NODE_TEST ? "test" : "filter",
                     JINJA_SHOWN(name));
    }
    return node;
}

jinja_node *jinja_parse_filter(jinja_parser *parser, jinja_node *left)
{
    jinja_node *node = parse_builtin(parser, NODE_FILTER, left);

    return jinja_accept(parser, "(") ? jinja_parse_items(parser, node, ")", parse_argument) : node;
}

// A test may have one argument without parentheses: `is divisibleby 3`.
static bool sees_bare_argument(const jinja_parser *parser)
{
    const jinja_token_kind kind = parser->token.kind;

    if (kind == TOKEN_NAME) {
        return !jinja_sees(parser, "else") && !jinja_sees(parser, "or") &&
               !jinja_sees(parser, "and");
    }
    return kind == TOKEN_STRING || kind == TOKEN_NUMBER || jinja_sees(parser, "[") ||
           jinja_sees(parser, "{");
}

static jinja_node *parse_test(jinja_parser *parser, jinja_node *left)
{
    const bool is_negated = jinja_accept(parser, "not");
    jinja_node *node = parse_builtin(parser, NODE_TEST, left);

    if (jinja_accept(parser, "(")) {
        jinja_parse_items(parser, node, ")", parse_argument);
    } else if (sees_bare_argument(parser)) {
        node->items = parse_postfix(parser, parse_primary(parser));
    }
    return is_negated ? jinja_new_node(parser, NODE_NOT, node) : node;
}

static jinja_node *parse_signed(jinja_parser *parser)
{
    const bool is_minus = jinja_accept(parser, "-");
    jinja_node *node;

    jinja_descend(parser->run);
    if (is_minus || jinja_accept(parser, "+")) {
        node = jinja_new_node(parser, NODE_SIGN, parse_signed(parser));
        node->operation = is_minus ? JINJA_SUBTRACT : JINJA_ADD;
    } else {
        node = parse_postfix(parser, parse_primary(parser));
    }
    jinja_ascend(parser->run);
    return node;
}

static jinja_node *parse_filtered(jinja_parser *parser)
{
    jinja_node *node = parse_signed(parser);

    for (;;) {
        if (jinja_accept(parser, "|")) {
            node = jinja_parse_filter(parser, node);
        } else if (jinja_accept(parser, "is")) {
            node = parse_test(parser, node);
        } else {
            return node;
        }
    }
}

static bool accept_operator(jinja_parser *parser, jinja_operator first, jinja_operator last,
                            jinja_operator *found)
{
    for (*found = first; *found <= last; (*found)++) {
        if (jinja_accept(parser, jinja_operator_symbols[*found])) {
            return true;
        }
    }
    return false;
}

static jinja_node *parse_arithmetic(jinja_parser *parser, size_t level)
{
    static const jinja_operator levels[][2] = {
        {JINJA_ADD, JINJA_SUBTRACT},
        {JINJA_JOIN, JINJA_JOIN},
        {JINJA_MULTIPLY, JINJA_REMAINDER},
        {JINJA_POWER, JINJA_POWER},
    };
    jinja_operator operation;

    if (level == TD_COUNT(levels)) {
        return parse_filtered(parser);
    }
    jinja_node *node = parse_arithmetic(parser, level + 1);
    while (accept_operator(parser, levels[level][0], levels[level][1], &operation)) {
        node = jinja_new_node(parser, NODE_OPERATION, node);
        node->operation = operation;
        node->right = parse_arithmetic(parser, level + 1);
    }
    return node;
}

static bool accept_comparison(jinja_parser *parser, jinja_operator *found)
{
    if (!jinja_accept(parser, "not")) {
        return accept_operator(parser, JINJA_EQUAL, JINJA_IN, found);
    }
    jinja_expect(parser, "in");
    *found = JINJA_NOT_IN;
    return true;
}

static jinja_node *parse_comparison(jinja_parser *parser)
{
    jinja_node *left = parse_arithmetic(parser, 0);
    jinja_node *links = NULL;
    jinja_operator operation;

    for (jinja_node **end = &links; accept_comparison(parser, &operation); end = &(*end)->next) {
        *end = jinja_new_node(parser, NODE_OPERATION, NULL);
        (*end)->operation = operation;
        (*end)->right = parse_arithmetic(parser, 0);
    }
    if (!links) {
        return left;
    }
    jinja_node *node = jinja_new_node(parser, NODE_COMPARISON, left);
    node->line = links->line;
    node->items = links;
    return node;
}

static jinja_node *parse_not(jinja_parser *parser)
{
    size_t count = 0;

    while (jinja_accept(parser, "not")) {
        count++;
    }
    jinja_node *node = parse_comparison(parser);
    while (count-- > 0) {
        node = jinja_new_node(parser, NODE_NOT, node);
    }
    return node;
}

static jinja_node *parse_and(jinja_parser *parser)
{
    jinja_node *node = parse_not(parser);

    while (jinja_accept(parser, "and")) {
        node = jinja_new_node(parser, NODE_AND, node);
        node->right = parse_not(parser);
    }
    return node;
}

jinja_node *jinja_parse_or(jinja_parser *parser)
{
    jinja_node *node = parse_and(parser);

    while (jinja_accept(parser, "or")) {
        node = jinja_new_node(parser, NODE_OR, node);
        node->right = parse_and(parser);
    }
    return node;
}

jinja_node *jinja_parse_expression(jinja_parser *parser)
{
    jinja_descend(parser->run);
    jinja_node *node = jinja_parse_or(parser);

    while (jinja_accept(parser, "if")) {
        node = jinja_new_node(parser, NODE_CONDITIONAL, node);
        node->condition = jinja_parse_or(parser);
        node->right = jinja_accept(parser, "else") ? jinja_parse_expression(parser) : NULL;
    }
    jinja_ascend(parser->run);
    return node;
}
