// Matches expressions a byte at a time, with a deterministic automaton that is made as it is used.
//
// A stack is all that remains to be matched, on one reading of the text so far. A state is the list
// of those readings. Any text that leads to a live state can be completed.
#ifndef TD_GRAMMAR_AUTOMATON_H
#define TD_GRAMMAR_AUTOMATON_H

#include "engine/text/grammar/expression.h"

// A state keeps no more readings than this. Dropping the others rules out some valid texts, and
// lets no other through.
#define TD_MAX_READINGS 2048

typedef uint16_t td_match_state;

#define TD_DEAD ((td_match_state)0)
#define TD_UNKNOWN ((td_match_state)UINT16_MAX)
#define TD_MIXED ((td_match_state)(UINT16_MAX - 1))

typedef struct {
    td_match_state next[256];   // each is TD_UNKNOWN until it is needed
    td_match_state after_plain; // likewise
    uint32_t *mask;             // a matcher may leave one here, which the automaton frees
} td_state_row;

// It starts zeroed, but for its first two members. Once it has failed, every new step is dead.
typedef struct {
    const td_expressions *all;
    uint32_t horizon; // the most bytes of a token

    td_status status;
    uint64_t work; // so far, in stacks that were looked at
    size_t mask_bytes;

    td_interner states;
    td_state_row *rows;
    size_t row_capacity;

    td_interner stacks;
    struct td_stack_facts *facts;
    size_t fact_capacity;

    // While a state is made.
    uint32_t round;
    uint32_t *pending;
    size_t pending_count;
    size_t pending_capacity;
} td_automaton;

size_t td_automaton_bytes(const td_automaton *automaton);
void td_automaton_free(td_automaton *automaton);

// Fails if the automaton has.
td_status td_automaton_check(const td_automaton *automaton, td_error *error);

td_match_state td_automaton_start(td_automaton *automaton);

// The same state as one of another automaton, for the same expressions.
td_match_state td_automaton_adopt(td_automaton *automaton, const td_automaton *other,
                                  td_match_state state);

// A state that takes the same texts of up to `horizon` bytes, and so has the same mask. States that
// differ only in counts that are far from their bounds have the same one.
td_match_state td_state_likeness(td_automaton *automaton, td_match_state state);

// Works out a step that is not known yet. This may move the rows.
td_match_state td_automaton_learn(td_automaton *automaton, td_match_state state, uint8_t byte);

static inline td_match_state td_after_byte(td_automaton *automaton, td_match_state state,
                                           uint8_t byte)
{
    const td_match_state next = automaton->rows[state].next[byte];

    return next == TD_UNKNOWN ? td_automaton_learn(automaton, state, byte) : next;
}

td_match_state td_after_special(td_automaton *automaton, td_match_state state, int32_t id);

// Whether the text so far is a whole match.
bool td_state_is_final(const td_automaton *automaton, td_match_state state);

// What each reading takes next: a byte or a special token.
size_t td_reading_count(const td_automaton *automaton, td_match_state state);
const td_expr_node *td_reading_at(const td_automaton *automaton, td_match_state state,
                                  size_t index);

#endif
