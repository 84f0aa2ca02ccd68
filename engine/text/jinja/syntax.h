// A parsed template: a tree of nodes.
#ifndef TD_JINJA_SYNTAX_H
#define TD_JINJA_SYNTAX_H

#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/operators.h"

// Each comment shows the fields that the node uses. Those in brackets may be NULL.
typedef enum {
    NODE_CONSTANT,    // value
    NODE_VARIABLE,    // variable, whose name is in value
    NODE_LIST,        // items
    NODE_TUPLE,       // items
    NODE_DICT,        // items, in which keys and values alternate
    NODE_ATTRIBUTE,   // left.value
    NODE_SUBSCRIPT,   // left[right]
    NODE_SLICE,       // left[the three items]
    NODE_CALL,        // left(items)
    NODE_NAMED,       // value=right, among the items of a call
    NODE_FILTER,      // left | builtin(items). If there is no such filter, its name is in value
    NODE_TEST,        // left is builtin(items), likewise
    NODE_CAPTURE,     // what the body writes
    NODE_NOT,         // not left
    NODE_SIGN,        // operation left
    NODE_AND,         // left and right
    NODE_OR,          // left or right
    NODE_OPERATION,   // left operation right
    NODE_COMPARISON,  // left, and the operation and right of each of the items
    NODE_CONDITIONAL, // left if condition [else right]

    NODE_OUTPUT,     // {{ left }}, or text
    NODE_IF,         // if condition: body [otherwise]
    NODE_FOR,        // for left in right [if condition]: body [otherwise]
    NODE_SET,        // set left = right
    NODE_MACRO,      // macro left(items): body. An item is a variable, [with a default in right]
    NODE_GENERATION, // body
    NODE_BREAK,
    NODE_CONTINUE,
} jinja_node_kind;

typedef struct jinja_node {
    jinja_node_kind kind;
    int line;
    int variable; // variables are numbered, with JINJA_LOOP_VARIABLE first
    jinja_operator operation;
    jinja_value value;
    const jinja_builtin *builtin;
    struct jinja_node *left;
    struct jinja_node *right;
    struct jinja_node *condition;
    struct jinja_node *items;
    struct jinja_node *body;
    struct jinja_node *otherwise;
    struct jinja_node *next; // the next item, or the next statement
} jinja_node;

#define JINJA_LOOP_VARIABLE 0

#endif
