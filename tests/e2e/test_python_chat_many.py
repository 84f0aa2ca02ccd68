"""chat_many in both clients. It shares its pacing with score_many, whose tests cover that."""

import pytest

import tensord
from tests.support.chats import assistant, user

OPTIONS = {"model": "plain", "max_tokens": 2, "logit_bias": {5: 1000.0}}


def test_replies_come_in_order(style, chat_daemon):
    client = style.connect(chat_daemon.address)
    conversations = ["a", [user("a"), assistant("b"), user("c")], "a cat " * 9, [user("the tide")]]
    alone = [style.wait(client.chat(each, **OPTIONS)) for each in conversations]
    replies = list(style.each(client.chat_many(conversations, max_calls=3, **OPTIONS)))

    assert [each.prompt_tokens for each in replies] == [each.prompt_tokens for each in alone]
    assert all(each.tokens == [5, 5] for each in replies)


def test_a_bad_conversation_fails_in_its_turn(style, chat_daemon):
    client = style.connect(chat_daemon.address)
    conversations = ["a", [{"content": "b"}], None, "c"]
    outcomes = style.each(client.chat_many(conversations, return_errors=True, **OPTIONS))
    assert [isinstance(each, tensord.Error) for each in outcomes] == [False, True, True, False]

    replies = style.each(client.chat_many(conversations, **OPTIONS))
    assert next(replies).tokens == [5, 5]
    with pytest.raises(tensord.Error, match="role"):
        next(replies)


def test_one_conversation_is_not_taken_for_many(style, chat_daemon):
    client = style.connect(chat_daemon.address)
    with pytest.raises(TypeError, match="for one, use chat"):
        client.chat_many("Hello")
    with pytest.raises(tensord.Error, match="messages"):
        next(style.each(client.chat_many([user("Hello")], **OPTIONS)))
