"""The address and credentials of one Realtime provider."""

from dataclasses import dataclass

from yarl import URL

from bridge.call.profile import Profile, Stamp
from bridge.release import RELEASE


@dataclass(frozen=True, repr=False)
class Provider:
    url: str
    api_key: str
    # If set, these override the agent's models, because providers name their models differently.
    model: str = ""
    transcription_model: str = ""

    def address(self, model: str) -> URL:
        """Returns the URL for a session. A model in the configured URL overrides all others."""
        url = URL(self.url)
        return url if "model" in url.query else url.update_query(model=self.model or model)

    def transcriber(self, profile: Profile) -> str:
        return self.transcription_model or profile.transcription_model

    def stamp(self, profile: Profile) -> Stamp:
        """Returns what would serve an agent's call here. It holds nothing secret from the URL."""
        url, transcriber = self.address(profile.model), self.transcriber(profile)
        return Stamp(url.host_port_subcomponent or "", url.query["model"], transcriber, RELEASE)

    @property
    def is_azure(self) -> bool:
        return URL(self.url).path.startswith("/openai/")

    @property
    def headers(self) -> dict[str, str]:
        if self.is_azure:
            return {"api-key": self.api_key}
        return {"Authorization": f"Bearer {self.api_key}"}
