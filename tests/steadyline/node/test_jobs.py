"""What a node does when a background job crashes."""

from unittest.mock import AsyncMock, Mock

import pytest

from steadyline.node import jobs


@pytest.mark.parametrize(
    ("worked_seconds", "crashes", "replacements"), [(5, 4, 0), (700, 1, 0), (700, 2, 1)]
)
async def test_node_is_replaced_only_if_a_job_that_worked_keeps_crashing(
    monkeypatch, worked_seconds, crashes, replacements
):
    monkeypatch.setattr(jobs, "RESTART_SECONDS", 0)
    monkeypatch.setattr(jobs, "time", Mock(monotonic=Mock(side_effect=[0, worked_seconds])))
    job, replace_node = AsyncMock(side_effect=[KeyError] * crashes + [None]), Mock()
    await jobs.keep_running(job, replace_node)
    assert (job.await_count, replace_node.call_count) == (crashes + 1, replacements)
