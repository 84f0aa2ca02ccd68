// Follows one reply through a grammar, and makes the mask of the tokens that may come next.
//
// A mask is made in short turns, so that its thread can do other work in between. One thread at a
// time uses a matcher.
#ifndef TD_GRAMMAR_MATCHER_H
#define TD_GRAMMAR_MATCHER_H

#include "engine/text/grammar/grammar.h"

typedef struct {
    // A bit for each token, but never for one that ends a reply. NULL until it has been made.
    const uint32_t *mask;

    bool may_end;  // the reply is a whole match
    bool must_end; // and nothing can follow it
    size_t bytes;  // of memory that it accounts for

    // The rest is its own.
    td_grammar *grammar;
    td_shared_automaton *shared;
    size_t own_bytes; // of `bytes`, those outside the automaton
    td_match_state state;
    td_match_state likeness; // of that, which the mask is made for
    uint32_t *scratch;       // the mask that is being made
    const td_trie *trie;     // that is being walked for it, or NULL
    uint32_t next_node;
    uint32_t visited;
    td_match_state path[TD_MAX_TRIE_DEPTH + 1]; // the state before the node at each depth
} td_matcher;

// The matcher is zeroed. Free it even after a failure. Only that may follow the cache's end.
td_status td_matcher_start(td_matcher *matcher, td_grammar_cache *cache, const td_rule *rule,
                           td_grammar_scope scope, td_error *error);
void td_matcher_free(td_matcher *matcher);

// Starts a zeroed matcher where another is. The copy accounts only for what it adds to their
// automaton, and is freed before the original moves.
td_status td_matcher_copy(td_matcher *copy, const td_matcher *original, td_error *error);

// Works on the mask, for some tens of microseconds.
td_status td_matcher_work(td_matcher *matcher, td_error *error);

// Moves past a token that the mask has, or would have. Where the next mask is the same, it stays.
td_status td_matcher_accept(td_matcher *matcher, int32_t id, td_error *error);

#endif
