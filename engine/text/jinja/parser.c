// The statements. Each is a row in a table.
#include "engine/text/jinja/parser.h"

#include "engine/text/jinja/expression_parser.h"

static jinja_node *parse_statements(jinja_parser *parser);

static void close_tag(jinja_parser *parser)
{
    jinja_expect_kind(parser, TOKEN_CLOSE, "the end of the tag");
}

// From the end of a tag to the name of the next tag that begins no statement, such as `endif`.
static jinja_node *parse_body(jinja_parser *parser)
{
    jinja_accept(parser, ":");
    close_tag(parser);
    return parse_statements(parser);
}

// A body that `break` and `continue` cannot leave.
static jinja_node *parse_closed_body(jinja_parser *parser, const char *end)
{
    const bool was_in_loop = parser->is_in_loop;

    parser->is_in_loop = false;
    jinja_node *body = parse_body(parser);
    parser->is_in_loop = was_in_loop;
    jinja_expect(parser, end);
    return body;
}

static void parse_if(jinja_parser *parser, jinja_node *node)
{
    const bool was_in_if = parser->is_in_if;

    parser->is_in_if = true;
    for (;; node = node->otherwise) {
        node->condition = jinja_parse_tuple(parser, jinja_parse_or);
        node->body = parse_body(parser);
        if (!jinja_accept(parser, "elif")) {
            break;
        }
        node->otherwise = jinja_new_node(parser, NODE_IF, NULL);
    }
    node->otherwise = jinja_accept(parser, "else") ? parse_body(parser) : NULL;
    parser->is_in_if = was_in_if;
    jinja_expect(parser, "endif");
}

static jinja_node *parse_target(jinja_parser *parser)
{
    jinja_node *target;

    if (!jinja_accept(parser, "(")) {
        target = jinja_parse_variable(parser);
        return jinja_accept(parser, ".") ? jinja_parse_attribute(parser, target) : target;
    }
    jinja_descend(parser->run);
    target = jinja_parse_tuple(parser, parse_target);
    jinja_ascend(parser->run);
    jinja_expect(parser, ")");
    return target;
}

static void parse_for(jinja_parser *parser, jinja_node *node)
{
    const bool was_in_loop = parser->is_in_loop;

    node->left = jinja_parse_tuple(parser, parse_target);
    jinja_expect(parser, "in");
    node->right = jinja_parse_tuple(parser, jinja_parse_or);
    node->condition = jinja_accept(parser, "if") ? jinja_parse_expression(parser) : NULL;
    if (jinja_sees(parser, "recursive")) {
        jinja_refuse(parser->run, "a recursive loop");
    }
    parser->is_in_loop = true;
    node->body = parse_body(parser);
    parser->is_in_loop = was_in_loop;
    node->otherwise = jinja_accept(parser, "else") ? parse_body(parser) : NULL;
    jinja_expect(parser, "endfor");
}

// A body, as an expression that passes what it writes through the tag's filters.
static jinja_node *parse_capture(jinja_parser *parser, bool has_filter, const char *end)
{
    jinja_node *capture = jinja_new_node(parser, NODE_CAPTURE, NULL);
    jinja_node *node = capture;

    for (; has_filter; has_filter = jinja_accept(parser, "|")) {
        node = jinja_parse_filter(parser, node);
    }
    capture->body = parse_closed_body(parser, end);
    return node;
}

static void parse_set(jinja_parser *parser, jinja_node *node)
{
    node->left = jinja_parse_tuple(parser, parse_target);
    node->right = jinja_accept(parser, "=")
                      ? jinja_parse_tuple(parser, jinja_parse_expression)
                      : parse_capture(parser, jinja_accept(parser, "|"), "endset");
}

static void parse_filter_block(jinja_parser *parser, jinja_node *node)
{
    node->left = parse_capture(parser, true, "endfilter");
}

static jinja_node *parse_parameter(jinja_parser *parser)
{
    jinja_node *parameter = jinja_parse_variable(parser);

    parameter->right = jinja_accept(parser, "=") ? jinja_parse_expression(parser) : NULL;
    return parameter;
}

static void parse_macro(jinja_parser *parser, jinja_node *node)
{
    const bool was_in_macro = parser->is_in_macro;

    node->left = jinja_parse_variable(parser);
    jinja_expect(parser, "(");
    jinja_parse_items(parser, node, ")", parse_parameter);
    parser->is_in_macro = true;
    node->body = parse_closed_body(parser, "endmacro");
    parser->is_in_macro = was_in_macro;
}

static void parse_generation(jinja_parser *parser, jinja_node *node)
{
    node->body = parse_closed_body(parser, "endgeneration");
}

static void parse_jump(jinja_parser *parser, jinja_node *node)
{
    if (!parser->is_in_loop) {
        jinja_fail(parser->run, "'%s' is not directly inside a loop",
                   node->kind == NODE_BREAK ? "break" : "continue");
    }
}

// A row's function parses from after the tag's name to before the end of the statement's last tag.
static const struct {
    const char *name;
    jinja_node_kind kind;
    void (*parse)(jinja_parser *parser, jinja_node *node);
} statements[] = {
    {"if", NODE_IF, parse_if},
    {"for", NODE_FOR, parse_for},
    {"set", NODE_SET, parse_set},
    {"macro", NODE_MACRO, parse_macro},
    {"filter", NODE_OUTPUT, parse_filter_block},
    {"generation", NODE_GENERATION, parse_generation},
    {"break", NODE_BREAK, parse_jump},
    {"continue", NODE_CONTINUE, parse_jump},
};

// NULL at a tag that goes on with an outer statement, or ends it.
static jinja_node *parse_statement(jinja_parser *parser)
{
    const td_text name = parser->token.text;

    for (size_t i = 0; i < TD_COUNT(statements); i++) {
        if (jinja_accept(parser, statements[i].name)) {
            jinja_node *node = jinja_new_node(parser, statements[i].kind, NULL);
            statements[i].parse(parser, node);
            close_tag(parser);
            return node;
        }
    }
    if (jinja_sees(parser, "else") || jinja_sees(parser, "elif") ||
        (name.size > 3 && memcmp(name.data, "end", 3) == 0)) {
        return NULL;
    }
    jinja_expect_kind(parser, TOKEN_NAME, "the name of a tag");
    jinja_refuse(parser->run, "the tag '%.*s'", JINJA_SHOWN(name));
}

static jinja_node *parse_statements(jinja_parser *parser)
{
    jinja_node *first = NULL;
    jinja_node **end = &first;

    jinja_descend(parser->run);
    while (parser->token.kind != TOKEN_END) {
        const jinja_token token = jinja_advance(parser);

        if (token.kind == TOKEN_OPEN_STATEMENT) {
            if (!(*end = parse_statement(parser))) {
                break;
            }
        } else if (token.kind == TOKEN_OPEN_OUTPUT) {
            *end = jinja_new_node(parser, NODE_OUTPUT, NULL);
            (*end)->left = jinja_parse_tuple(parser, jinja_parse_expression);
            close_tag(parser);
        } else if (token.text.size > 0) {
            *end = jinja_new_node(parser, NODE_OUTPUT,
                                  jinja_new_constant(parser, jinja_string(token.text)));
        }
        end = *end ? &(*end)->next : end;
    }
    jinja_ascend(parser->run);
    return first;
}

const jinja_node *jinja_parse(jinja_run *run, td_text source, json_t *variables)
{
    jinja_parser parser = {run, jinja_start_lexer(run, source), .variables = variables};

    jinja_advance(&parser);
    const jinja_node *first = parse_statements(&parser);
    if (parser.token.kind != TOKEN_END) {
        jinja_fail(run, "'%.*s' belongs to no open tag", JINJA_SHOWN(parser.token.text));
    }
    return first;
}
