// Guesses how a reply goes on, from the last place where its prompt or itself said the same.
//
// A step runs the drafts beside the reply's next token, and samples after each as it always would.
// A draft is right only if the sampler picks it, so drafts change no token, only how many a step
// gives.
#ifndef TD_SPECULATION_DRAFTS_H
#define TD_SPECULATION_DRAFTS_H

#include "kernels/step/slot.h"

// What a device's step takes longer, as shares of a step that has one row.
typedef struct {
    float row;      // for each further row
    float drafting; // once, if it has drafts
    float position; // and then for each position that they attend to
} td_draft_costs;

// The step that drafts would join.
typedef struct {
    td_draft_costs costs;
    int replies;   // that it runs
    bool overlaps; // the next step is planned before this one ends
} td_draft_load;

// It starts zeroed. It keeps score of its guesses, also of those that were never run.
typedef struct {
    int seen;   // tokens that it has looked at
    int source; // of the token that it expects next, or 0
    float hits; // both fade
    float trials;
} td_drafter;

// Writes the drafts that are worth running after the first `length` tokens, and returns their
// number. There are at most `most`, and at most TD_MAX_DRAFTS.
int td_draft(td_drafter *drafter, int32_t *tokens, int length, int most, td_draft_load load);

#endif
