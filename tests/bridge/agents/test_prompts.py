"""Prompts: converting uploads, rendering text, and the admin's form for both."""

import audioop
from io import BytesIO

import numpy as np
import pytest
import soundfile
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection

from bridge.agents import clips, wav
from bridge.agents.cache import AgentCache
from bridge.models import Agent, Prompt
from bridge.realtime.provider import Provider
from bridge.tasks import prepare_prompts
from simulator import Answer, Realtime
from tests.forms import admin_form
from tests.threads import off_loop


def sound_file(rate=44_100, channels=2, seconds=1.0, tones=(440,), level=0.3, **kind):
    time = np.arange(int(rate * seconds)) / rate
    mono = level * sum(np.sin(2 * np.pi * hertz * time) for hertz in tones)
    file = BytesIO()
    soundfile.write(file, np.tile(mono[:, None], channels), rate, **{"format": "WAV"} | kind)
    return file.getvalue()


def spectrum(ulaw):
    """Returns the level at each frequency in hertz, given one second of audio."""
    return np.abs(np.fft.rfft(np.frombuffer(audioop.ulaw2lin(ulaw, 2), np.int16)))


@pytest.mark.parametrize(
    "file",
    [
        {},
        {"rate": 48_000, "subtype": "PCM_24", "format": "WAVEX", "channels": 6},
        {"rate": 96_000, "subtype": "FLOAT"},
        {"rate": 22_050, "subtype": "PCM_U8", "channels": 1},
        {"rate": 8000, "subtype": "ULAW", "channels": 1},
        {"rate": 8000, "subtype": "ALAW", "channels": 1},
    ],
)
def test_ordinary_wavs_keep_their_pitch_and_length(file):
    audio = wav.to_ulaw(sound_file(**file), "hold")
    assert (len(audio), spectrum(audio).argmax()) == (8000, 440)


def test_resampling_does_not_alias_high_tones():
    levels = spectrum(wav.to_ulaw(sound_file(tones=(440, 7000)), "hold"))
    assert levels[1000] < levels[440] / 100


def test_built_in_audio_is_there_for_both_languages():
    for kind in clips.SPOKEN_KINDS:
        english, japanese = (getattr(clips.audio(language), kind) for language in ("en", "ja"))
        assert english != japanese
        assert min(len(english), len(japanese)) > 4000
    assert clips.audio("de") == clips.audio("en")


def save_prompt(client, kind="hold", content=None, text=""):
    page = f"/admin/bridge/agent/{Agent.objects.get().pk}/change/"
    fields = {"prompts-0-kind": kind, "prompts-0-text": text}
    if content is not None:
        fields["prompts-0-file"] = SimpleUploadedFile("music.wav", content)
    return client.post(page, admin_form(client, page) | fields, follow=True)


def in_use(tmp_path):
    agent_cache = AgentCache(tmp_path / "agents.json")
    agent_cache.refresh()
    from_cache = AgentCache(tmp_path / "agents.json")
    from_cache.read_cache()
    assert from_cache.profiles == agent_cache.profiles
    return from_cache.prompts(from_cache.find("+12025550100"))


def test_upload_is_converted_and_a_failed_one_keeps_the_last(admin_client, tmp_path):
    save_prompt(admin_client, content=sound_file())
    assert in_use(tmp_path) == clips.audio("en")
    prepare_prompts()
    assert spectrum(in_use(tmp_path).hold).argmax() == 440
    assert in_use(tmp_path).apology == clips.audio("en").apology
    played = admin_client.get(f"/admin/bridge/agent/prompt/{Prompt.objects.get().pk}.wav")
    assert soundfile.info(BytesIO(played.content)).duration == 1

    save_prompt(admin_client, content=sound_file(level=0))
    prepare_prompts()
    page = admin_client.get(f"/admin/bridge/agent/{Agent.objects.get().pk}/change/")
    assert "This file is silent." in page.text
    assert spectrum(in_use(tmp_path).hold).argmax() == 440
    assert bytes(Prompt.objects.get().upload) == b""


def test_large_upload_reaches_the_worker_whole_and_leaves_nothing_behind(admin_client):
    save_prompt(admin_client, content=(content := sound_file(seconds=20, tones=(440.37,))))
    assert bytes(Prompt.objects.get().upload) == content
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_largeobject_metadata")
        assert cursor.fetchone() == (0,)


@pytest.mark.parametrize(
    ("kind", "content", "reason"),
    [
        ("hold", b"Not audio at all", "not a WAV file"),
        ("hold", sound_file(format="FLAC"), "is FLAC, not WAV"),
        ("hold", sound_file()[:50], "lasts 0.0 s"),
        ("hold", b"", "empty"),
        ("hold", None, "needs a file"),
        ("filler", None, "Enter the text"),
        ("apology", sound_file(8000, 1, seconds=21), "from 0.3 to 20 s"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_prompt_is_refused_with_a_reason(admin_client, kind, content, reason):
    assert reason in save_prompt(admin_client, kind, content).text
    assert not Prompt.objects.exists()


async def test_prompts_are_rendered_in_the_agents_voice_and_follow_it(
    transactional_db, admin_client, configure, tmp_path
):
    def prepare_all():
        for _ in clips.SPOKEN_KINDS:
            prepare_prompts()
        return in_use(tmp_path), set(Prompt.objects.values_list("error", flat=True))

    def ask():
        action = {"action": "render_prompts", "_selected_action": Agent.objects.get().pk}
        admin_client.post("/admin/bridge/agent/", action)

    async with Realtime("key") as realtime:
        configure(providers=(Provider(realtime.url, "key"),))
        await off_loop(ask)
        rendered, errors = await off_loop(prepare_all)
        by_words = {answer.transcript: answer.audio for answer in realtime.answers}
        assert (rendered.apology, errors) == (by_words[clips.wording("en").apology], {""})
        assert not any(session.errors for session in realtime.sessions)

        realtime.out_of_band_answer = Answer(0.5, "Hello! How can I help you today?")
        await off_loop(lambda: Agent.objects.update(voice="cedar"))
        kept, [error] = await off_loop(prepare_all)
        assert realtime.sessions[-1].config["audio"]["output"]["voice"] == "cedar"
        assert "would not say the text" in error
        assert kept == rendered
