// Parses expressions, with jinja2's precedence.
#ifndef TD_JINJA_EXPRESSION_PARSER_H
#define TD_JINJA_EXPRESSION_PARSER_H

#include <jansson.h>

#include "engine/text/jinja/lexer.h"
#include "engine/text/jinja/syntax.h"

typedef struct {
    jinja_run *run;
    jinja_lexer lexer;
    jinja_token token; // the next one
    json_t *variables; // from names to numbers
    bool is_in_if;
    bool is_in_loop;
    bool is_in_macro;
} jinja_parser;

// Returns the token that it leaves behind.
jinja_token jinja_advance(jinja_parser *parser);

// A word is a name or a symbol.
bool jinja_sees(const jinja_parser *parser, const char *word);
bool jinja_accept(jinja_parser *parser, const char *word);
void jinja_expect(jinja_parser *parser, const char *word);
jinja_token jinja_expect_kind(jinja_parser *parser, jinja_token_kind kind, const char *wanted);

jinja_node *jinja_new_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *left);
jinja_node *jinja_new_constant(jinja_parser *parser, jinja_value value);

jinja_node *jinja_parse_variable(jinja_parser *parser);
jinja_node *jinja_parse_attribute(jinja_parser *parser, jinja_node *left); // after the dot
jinja_node *jinja_parse_filter(jinja_parser *parser, jinja_node *left);    // after the bar
jinja_node *jinja_parse_or(jinja_parser *parser); // all but `a if b else c`
jinja_node *jinja_parse_expression(jinja_parser *parser);

// Gives the node the items up to a closing bracket, and passes that. An item may be several nodes.
jinja_node *jinja_parse_items(jinja_parser *parser, jinja_node *node, const char *closer,
                              jinja_node *(*parse_item)(jinja_parser *));

// One item, or a tuple of those that commas separate.
jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_node *(*parse_item)(jinja_parser *));

#endif
