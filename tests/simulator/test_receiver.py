from simulator import Receiver, loopback


async def test_scripted_statuses_come_first_and_only_accepted_bodies_are_messages():
    async with Receiver() as receiver, loopback.client() as http:
        receiver.script("ops", 429, 500, headers={"Retry-After": "2"})
        replies = [await http.post(receiver.url("ops"), json={"n": n}) for n in range(3)]
        form = await http.post(receiver.url("ops"), data={"n": "3"})

    assert [reply.status for reply in [*replies, form]] == [429, 500, 200, 415]
    assert replies[0].headers["Retry-After"] == "2"
    assert receiver.messages("ops") == [{"n": 2}]
    assert len(receiver.attempts("ops")) == 3
    assert receiver.messages("oncall") == []
