// Holds a task's reply to a rule, by the masks that its sampler gets.
#ifndef TD_DECODE_CONSTRAINT_H
#define TD_DECODE_CONSTRAINT_H

#include "engine/decode/task.h"

// The rule for the call's json_schema, regex or choice, if it has one. It fails if it has more.
td_status td_rule_of_call(td_rule *rule, bool *is_given, const td_generate *call, td_error *error);
bool td_call_is_constrained(const td_generate *call);

// Compiles the rule, which may take long, and keeps nothing of it.
td_status td_constrain(td_task *task, const td_rule *rule, td_error *error);

// ---- For a task that has a constraint. Those that fail set the task's error ----

// Moves past a token that does not end the reply. The sequence may then await a mask.
td_status td_constraint_accept(td_task *task, int32_t id);

// Works on the mask that the sequence awaits, for a short turn.
td_status td_constraint_work(td_task *task);

// Hands the mask, which is made, to the sampler of the next token. It adds those that follow the
// sequence's drafts, and drops the drafts from the first that the rule forbids or whose mask is
// slow. `is_new_slot` says that the slot does not hold what this last wrote.
void td_constraint_publish(td_task *task, td_masks *masks, bool is_new_slot);

#endif
