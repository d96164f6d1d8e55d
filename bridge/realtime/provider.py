"""One Realtime service, and how to connect to it."""

from dataclasses import dataclass

from yarl import URL


@dataclass(frozen=True, repr=False)
class Provider:
    url: str
    api_key: str
    # Where set, these replace the agent's: another provider has other names for its models.
    model: str = ""
    transcription_model: str = ""

    def address(self, model: str) -> URL:
        url = URL(self.url)
        return url if "model" in url.query else url.update_query(model=self.model or model)

    @property
    def is_azure(self) -> bool:
        return URL(self.url).path.startswith("/openai/")

    @property
    def headers(self) -> dict[str, str]:
        if self.is_azure:
            return {"api-key": self.api_key}
        return {"Authorization": f"Bearer {self.api_key}"}
