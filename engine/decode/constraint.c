// Joins a matcher to a task: its memory, its end tokens and its slot.
#include "engine/decode/constraint.h"

#include <stdio.h>

#include "engine/decode/prompt.h"
#include "proto/core/alloc.h"

static int count_constraints(const td_generate *call)
{
    return (call->json_schema.data != NULL) + (call->regex.data != NULL) +
           (call->choice.items != NULL);
}

bool td_call_is_constrained(const td_generate *call)
{
    return count_constraints(call) > 0;
}

td_status td_rule_of_call(td_rule *rule, bool *is_given, const td_generate *call, td_error *error)
{
    *is_given = td_call_is_constrained(call);
    *rule = call->json_schema.data
                ? (td_rule){TD_RULE_SCHEMA, "json_schema", .text = call->json_schema}
            : call->regex.data ? (td_rule){TD_RULE_REGEX, "regex", .text = call->regex}
                               : (td_rule){TD_RULE_CHOICE, "choice", .texts = call->choice.items,
                                           .count = call->choice.count};
    if (count_constraints(call) > 1) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s: a call takes only one of json_schema, regex and choice", rule->name);
    }
    if (call->choice.items && call->choice.count == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "choice is empty, expected at least one text");
    }
    return TD_OK;
}

// Charges what the matcher has come to account for, and notes whether it has a mask.
static td_status catch_up(td_task *task, td_status status, td_error *error)
{
    td_constraint *constraint = task->constraint;
    const size_t bytes = constraint->matcher.bytes;

    if (status != TD_OK) {
        return td_error_prefix(error, "%s", constraint->name);
    }
    if (bytes > constraint->charged) {
        TD_TRY(td_task_charge(task, bytes - constraint->charged, error));
    } else if (bytes < constraint->charged) {
        td_task_refund(task, constraint->charged - bytes);
    }
    constraint->charged = bytes;
    task->sequence.awaits_mask = !constraint->matcher.mask;
    constraint->is_in_slot &= !task->sequence.awaits_mask;
    return TD_OK;
}

td_status td_constrain(td_task *task, const td_rule *rule, td_error *error)
{
    const char *name = rule->name ? rule->name : "the constraint";
    const td_grammar_scope scope = {task->job->identity, task->job->cache_salt};

    if (td_require_text(task->model, error) != TD_OK) {
        return td_error_prefix(error, "%s", name);
    }
    task->constraint = TD_NEW(td_constraint, 1);
    if (!task->constraint) {
        return td_fail_memory(error);
    }
    snprintf(task->constraint->name, sizeof task->constraint->name, "%s", name);
    TD_TRY(td_matcher_start(&task->constraint->matcher, task->model->grammars, rule, scope, error));
    return catch_up(task, TD_OK, error);
}

td_status td_constraint_accept(td_task *task, int32_t id)
{
    return catch_up(task, td_matcher_accept(&task->constraint->matcher, id, &task->error),
                    &task->error);
}

td_status td_constraint_work(td_task *task)
{
    return catch_up(task, td_matcher_work(&task->constraint->matcher, &task->error), &task->error);
}

static void write_mask(td_masks *masks, int index, const td_matcher *matcher, const td_task *task)
{
    const td_model *model = task->model;
    const td_generate *call = &task->job->generate;
    uint32_t *bits = td_mask_bits(masks, &model->shape, index);

    memcpy(bits, matcher->mask,
           TD_DIVIDE_UP((size_t)model->shape.sampled_vocabulary, 32) * sizeof(uint32_t));
    if (!matcher->may_end) {
        return;
    }
    for (int i = 0; i < model->end_token_count && !call->ignore_eos; i++) {
        td_mask_add(bits, model->end_tokens[i]);
    }
    for (size_t i = 0; i < call->stop_token_ids.count; i++) {
        td_mask_add(bits, call->stop_token_ids.ids[i]);
    }
}

// A copy of the matcher goes ahead. Returns the number of drafts that it got past.
static int write_draft_masks(td_masks *masks, td_task *task, const int32_t *drafts, int count)
{
    td_matcher scout = {0};
    td_error ignored;
    int passed = 0;

    for (bool goes_on = td_matcher_copy(&scout, &task->constraint->matcher, &ignored) == TD_OK;
         goes_on && passed < count;) {
        const int32_t id = drafts[passed];

        goes_on = id < task->model->shape.sampled_vocabulary && td_mask_has(scout.mask, id) &&
                  td_matcher_accept(&scout, id, &ignored) == TD_OK && !scout.must_end &&
                  (scout.mask || td_matcher_work(&scout, &ignored) == TD_OK) && scout.mask;
        if (goes_on) {
            write_mask(masks, ++passed, &scout, task);
        }
    }
    task->constraint->matcher.bytes += scout.bytes;
    td_matcher_free(&scout);
    return passed;
}

// With a run in flight, the drafts only keep the sequence from being planned further.
void td_constraint_publish(td_task *task, td_masks *masks, bool is_new_slot)
{
    td_constraint *constraint = task->constraint;
    td_sequence *sequence = &task->sequence;
    const int length = (int)(task->input_count + task->result.count);
    int count = 1;

    if (is_new_slot || !constraint->is_in_slot) {
        write_mask(masks, 0, &constraint->matcher, task);
        constraint->is_in_slot = true;
    }
    if (sequence->drafts > 0 && sequence->in_flight == 0) {
        sequence->drafts = write_draft_masks(masks, task, task->input + length, sequence->drafts);
        count += sequence->drafts;
    }
    __atomic_store_n(&masks->lengths, td_mask_lengths(length, count), __ATOMIC_RELEASE);
}
