# From the top of the checkout: docker build -f deploy/Dockerfile -t oddsmith .
FROM python:3.13-slim AS base
# Kernels compiled for the builder's own processor would be compiled again on every other.
ARG CPU=generic
ENV PATH=/opt/oddsmith/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/oddsmith \
    NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES=""

FROM base AS build
# Faust has no wheel for Arm.
RUN apt-get update && apt-get install -y --no-install-recommends build-essential
RUN python -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir "uv==0.14.*"
ENV UV_PROJECT_ENVIRONMENT=/opt/oddsmith UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
COPY pyproject.toml README.md ./
COPY core core
COPY streams streams
RUN /opt/uv/bin/uv sync --no-dev --no-editable --extra avro
RUN python -m oddsmith.service.warming

FROM base
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/oddsmith oddsmith \
    && install -d -o oddsmith -g oddsmith /var/lib/oddsmith
COPY --from=build /opt/oddsmith /opt/oddsmith
# numba ignores a cache in which it cannot write.
COPY --from=build --chown=10001:10001 /var/cache/oddsmith /var/cache/oddsmith
ENV ODDSMITH_DATA_DIR=/var/lib/oddsmith \
    ODDSMITH_HTTP=0.0.0.0:6066
USER 10001:10001
WORKDIR /var/lib/oddsmith
EXPOSE 6066
HEALTHCHECK --interval=10s --start-period=2m \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:6066/readyz', timeout=5)"]
ENTRYPOINT ["oddsmith"]
CMD ["run"]
