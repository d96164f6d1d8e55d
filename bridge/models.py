from dataclasses import fields

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models

from bridge.call.profile import Profile

VOICES = ("alloy", "ash", "ballad", "cedar", "coral", "echo", "marin", "sage", "shimmer", "verse")


class Agent(models.Model):
    name = models.CharField(max_length=80, unique=True)
    instructions = models.TextField(
        max_length=32_000,
        help_text="Who the agent is, what it may do, and what language it speaks.",
    )
    speaks_first = models.BooleanField(default=True)
    greeting = models.CharField(
        max_length=500,
        blank=True,
        help_text="Its first words, if it speaks first. Left empty, it chooses its own.",
    )
    language = models.CharField(
        max_length=2,
        default="en",
        validators=[RegexValidator(r"^[a-z]{2}\Z", "Enter two small letters, such as en or ja.")],
        help_text="The callers' language, as an ISO 639-1 code. It guides transcription.",
    )
    voice = models.CharField(max_length=40, default="marin", choices=[(v, v) for v in VOICES])
    answers_any_number = models.BooleanField(
        default=False, help_text="Takes the calls to every number that no agent lists."
    )
    transfer_number = models.CharField(
        max_length=40,
        blank=True,
        help_text="Where a caller is sent when the call cannot be saved. "
        "Left empty, they are asked to call again.",
    )
    model = models.CharField(
        max_length=100, default="gpt-realtime-2.1", help_text="On Azure, the deployment's name."
    )
    transcription_model = models.CharField(
        max_length=100,
        default="gpt-transcribe",
        help_text="Its transcripts are what a new session remembers of the caller's words.",
    )
    reset_after_seconds = models.PositiveIntegerField(
        "reset the session after",
        default=15 * 60,
        validators=[MinValueValidator(10), MaxValueValidator(55 * 60)],
        help_text="Seconds. A fresh session keeps a long call quick and cheap.",
    )

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                fields=["answers_any_number"],
                condition=models.Q(answers_any_number=True),
                name="one_agent_for_any_number",
                violation_error_message="Another agent already answers any number.",
            )
        ]

    def __str__(self) -> str:
        return self.name

    def profile(self) -> Profile:
        return Profile(**{field.name: getattr(self, field.name) for field in fields(Profile)})


class PhoneNumber(models.Model):
    agent = models.ForeignKey(Agent, models.CASCADE, related_name="numbers")
    number = models.CharField(
        max_length=40,
        unique=True,
        error_messages={"unique": "An agent already answers this number."},
    )
    assigned_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.number
