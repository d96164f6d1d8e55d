# From the repository's root: docker build --file deploy/Dockerfile --tag steadyline .
FROM python:3.13-slim AS build
WORKDIR /source
RUN python -m venv /opt/steadyline
COPY requirements/runtime.txt requirements/
RUN /opt/steadyline/bin/pip install --no-cache-dir --no-deps --require-hashes --requirement requirements/runtime.txt
COPY . .
RUN /opt/steadyline/bin/pip install --no-cache-dir --no-deps --no-build-isolation .

FROM python:3.13-slim
RUN useradd --system --user-group --create-home --home-dir /var/lib/steadyline steadyline
COPY --from=build /opt/steadyline /opt/steadyline
ENV PATH=/opt/steadyline/bin:$PATH STEADYLINE_HOME=/var/lib/steadyline
USER steadyline
WORKDIR /var/lib/steadyline
VOLUME /var/lib/steadyline
EXPOSE 8000
ENTRYPOINT ["steadyline"]
CMD ["up", "--host", "0.0.0.0", "--server", "uvicorn"]
