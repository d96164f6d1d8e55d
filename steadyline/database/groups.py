"""The groups that a database has. `migrate` adds whatever they lack."""

from django.contrib.auth.models import Group, Permission

_SETTINGS = ("agent", "phonenumber", "prompt", "tool", "rule", "destination", "silence")
_VIEWER = ["view_rule", "view_silence", "view_destination"]
_OPERATOR = [*_VIEWER, "change_incident", "add_silence", "change_silence", "add_callorder"]
_EDIT = [f"{verb}_{model}" for verb in ("view", "add", "change", "delete") for model in _SETTINGS]
GROUPS = {
    "viewer": _VIEWER,
    "operator": _OPERATOR,
    "admin": [*_OPERATOR, *_EDIT, "add_erasure", "view_erasure"],
    # On top of any of those, because who may read what callers said is a question of its own.
    "transcripts": ["view_transcript"],
}


def prepare() -> None:
    for name, codenames in GROUPS.items():
        group, _ = Group.objects.get_or_create(name=name)
        group.permissions.add(*Permission.objects.filter(codename__in=codenames))
